UNWIND $rows AS row
MATCH (source:{{source_label}} {id: row.source})
MATCH (target:{{target_label}} {id: row.target})
OPTIONAL MATCH (source)-[edge:{{edge_type}}]->(target)
RETURN source.id, target.id, edge.{{weight_property}}
