// Returns one row per search and interaction.
UNWIND $rows AS row
MATCH (search:Search {id: row.id})
OPTIONAL MATCH (search)-[interaction:INTERACTED]->(document:Document)
RETURN search.id, search.dated, search.time, search.query, search.user, search.session, search.shown,
       search.variant, search.model_version, search.event_user, search.event_session, search.impressions,
       search.session_id, document.id, interaction.type, interaction.time, interaction.position
