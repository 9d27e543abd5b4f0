// trailrank: a query's neighborhood
// Shows its clicked documents, and the queries issued before and after it. Queries are stored in lowercase.
WITH 'jaguar' AS query_text
MATCH path = (:Query {id: query_text})-[edge:CLICKED|TRANSFER_TO]-()
RETURN path ORDER BY edge.count DESC LIMIT 40
