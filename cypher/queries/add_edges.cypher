// Without the WITH clause, LadybugDB may plan a cross product of all sources and all targets.
UNWIND $rows AS row
MATCH (source:{{source_label}} {id: row.source})
WITH row, source
MATCH (target:{{target_label}} {id: row.target})
CREATE (source)-[:{{edge_type}} { {{properties}} }]->(target)
