// Returns the top clicked documents of each listed query, user-query pair (label Habit) and word, and of the user.
UNWIND $queries AS id
MATCH (node:Query {id: id})
RETURN 'query' AS kind, node.id AS id, node.clicked_ids AS doc_ids, node.clicked_weights AS counts
UNION ALL
UNWIND $user_query_ids AS id
MATCH (node:Habit {id: id})
RETURN 'user_query' AS kind, node.id AS id, node.clicked_ids AS doc_ids, node.clicked_weights AS counts
UNION ALL
UNWIND $words AS id
MATCH (node:Word {id: id})
RETURN 'word' AS kind, node.id AS id, node.clicked_ids AS doc_ids, node.clicked_weights AS counts
UNION ALL
MATCH (node:User {id: $user})
RETURN 'user' AS kind, node.id AS id, node.clicked_ids AS doc_ids, node.clicked_weights AS counts
