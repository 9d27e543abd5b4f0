UNWIND $rows AS row
MATCH (node:{{label}} {id: row.id})
RETURN {{returned_properties}}
