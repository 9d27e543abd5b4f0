UNWIND $rows AS row
MATCH (node:{{label}} {id: row.id})
DETACH DELETE node
