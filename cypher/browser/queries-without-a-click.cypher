// trailrank: queries without a click
MATCH (query:Query) WHERE NOT (query)-[:CLICKED]->()
RETURN query.id AS query_text, query.searches AS search_count
ORDER BY search_count DESC, query_text LIMIT 50
