// Returns a user's latest searches with their interactions. It reads the list on the User node, so its cost does not
// grow with the user's history.
MATCH (user:User {id: $user})
UNWIND split(user.searched_ids, '\n') AS search_id
MATCH (search:Search {id: search_id})
OPTIONAL MATCH (search)-[interaction:INTERACTED]->(document:Document)
RETURN search.time, search.id, search.query, document.id, document.title, interaction.type, interaction.time,
       interaction.position, search.session_id
