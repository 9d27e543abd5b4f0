// Returns one row per search and interaction, with the same columns as recent_searches and session_events.
UNWIND $search_ids AS search_id
MATCH (search:Search {id: search_id})
OPTIONAL MATCH (search)-[interaction:INTERACTED]->(document:Document)
RETURN search.time, search.id, search.query, document.id, document.title, interaction.type, interaction.time,
       interaction.position, search.session_id
