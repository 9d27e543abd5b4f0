// Returns the top-neighbor lists of the queries that were issued after and before $query.
MATCH (node:Query {id: $query})
RETURN node.transfer_to_ids, node.transfer_to_weights, node.transfer_to_back_ids, node.transfer_to_back_weights
