// trailrank: common reformulations
MATCH (first:Query)-[edge:TRANSFER_TO]->(next:Query)
RETURN first.id AS first_query, next.id AS next_query, edge.count AS transition_count
ORDER BY transition_count DESC, first_query, next_query LIMIT 50
