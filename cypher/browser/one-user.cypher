// trailrank: one user
// Shows the last 30 searches of a user. Set requested_id to a user id, or leave it empty for the latest user.
WITH '' AS requested_id
MATCH (latest:Search) WHERE latest.time > 0 AND latest.user <> ''
WITH requested_id, latest ORDER BY latest.time DESC LIMIT 1
WITH CASE requested_id WHEN '' THEN latest.user ELSE requested_id END AS user_id
MATCH searches = (:User {id: user_id})-[:SEARCHED]->(search:Search)<-[:INCLUDES]-(:Session)
WITH searches, search ORDER BY search.time DESC LIMIT 30
OPTIONAL MATCH clicks = (search)-[:INTERACTED]->(:Document)
RETURN searches, clicks
