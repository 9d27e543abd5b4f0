UNWIND $rows AS row
MATCH (source:{{source_label}} {id: row.source})
MATCH (target:{{target_label}} {id: row.target})
OPTIONAL MATCH (source)-[edge:{{edge_type}}]->(target)
DELETE edge
