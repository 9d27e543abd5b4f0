// trailrank: one session
// Set requested_id to a session id, or leave it empty for the latest session.
WITH '' AS requested_id
MATCH (latest:Search) WHERE latest.time > 0 AND latest.session_id IS NOT NULL
WITH requested_id, latest ORDER BY latest.time DESC LIMIT 1
WITH CASE requested_id WHEN '' THEN latest.session_id ELSE requested_id END AS session_id
MATCH searches = (:Session {id: session_id})-[:INCLUDES]->(search:Search)-[:ASKED]->(:Query)
OPTIONAL MATCH clicks = (search)-[:INTERACTED]->(:Document)
RETURN searches, clicks LIMIT 300
