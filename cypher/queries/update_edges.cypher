// The edge exists, but on LadybugDB a plain MATCH would scan the whole edge table.
UNWIND $rows AS row
MATCH (source:{{source_label}} {id: row.source})
MATCH (target:{{target_label}} {id: row.target})
OPTIONAL MATCH (source)-[edge:{{edge_type}}]->(target)
SET edge.{{weight_property}} = row.{{weight_property}}
