// Returns every edge of one type at each node, to rebuild its top-neighbor list.
UNWIND $rows AS row
MATCH (node:{{label}} {id: row.id})
OPTIONAL MATCH (node){{edge_pattern}}(neighbor:{{neighbor_label}})
RETURN node.id, neighbor.id, edge.{{weight_property}}
