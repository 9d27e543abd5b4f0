// Returns each variant's visitor count, and the sums over its visitors that a click-through rate's interval needs.
// The user match is OPTIONAL so that Neo4j starts from the index on variant, instead of scanning all users.
MATCH (search:Search) WHERE search.variant > ''
OPTIONAL MATCH (user:User)-[:SEARCHED]->(search)
OPTIONAL MATCH (search)-[interaction:INTERACTED]->(:Document)
WITH search.variant AS variant, user.id AS visitor, search.id AS search_id, count(interaction) AS interaction_count
WHERE visitor IS NOT NULL
WITH variant, visitor, count(search_id) AS searches,
     count(CASE WHEN interaction_count > 0 THEN search_id END) AS clicked
RETURN variant, count(visitor), sum(searches), sum(clicked),
       sum(searches * searches), sum(searches * clicked), sum(clicked * clicked)
ORDER BY variant
