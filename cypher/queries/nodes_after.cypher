// Returns one page of nodes in id order.
MATCH (node:{{label}})
WHERE node.id > $last_id
RETURN {{returned_properties}} ORDER BY node.id LIMIT {{limit}}
