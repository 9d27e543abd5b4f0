// Each count is computed before its name is added, which lets Neo4j use its count store.
MATCH (user:User) WHERE NOT user.id STARTS WITH $anonymous_prefix
WITH count(user) AS stat_value RETURN 'users' AS name, stat_value
UNION ALL
MATCH (session:Session)
WITH count(session) AS stat_value RETURN 'sessions' AS name, stat_value
UNION ALL
MATCH (:Search)-[asked:ASKED]->()
WITH count(asked) AS stat_value RETURN 'searches' AS name, stat_value
UNION ALL
// Includes orphan clicks, which the caller subtracts: checking the search of each click takes ten times as long.
MATCH ()-[interaction:INTERACTED]->() WHERE interaction.type = 'click'
WITH count(interaction) AS stat_value RETURN 'clicks' AS name, stat_value
UNION ALL
MATCH (:Search)-[interaction:INTERACTED]->(document:Document) WHERE document.title IS NULL
WITH count(interaction) AS stat_value RETURN 'unindexed_events' AS name, stat_value
UNION ALL
MATCH (search:Search) WHERE search.time > 0 AND search.query <> ''
WITH search.time AS stat_value ORDER BY stat_value DESC LIMIT 1 RETURN 'latest_search' AS name, stat_value
