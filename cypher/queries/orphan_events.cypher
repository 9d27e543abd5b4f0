// Counts, by type, the interactions whose search has no time or no query yet.
MATCH (search:Search)-[interaction:INTERACTED]->(:Document)
WHERE search.time = 0 OR search.query = ''
RETURN interaction.type, count(interaction)
