// Returns one row per search and interaction of a session, latest first.
MATCH (session:Session {id: $session_id})
OPTIONAL MATCH (session)-[:INCLUDES]->(search:Search)
OPTIONAL MATCH (search)-[interaction:INTERACTED]->(document:Document)
RETURN search.time, search.id, search.query, document.id, document.title, interaction.type, interaction.time,
       interaction.position, search.session_id
ORDER BY search.time DESC LIMIT 5000
