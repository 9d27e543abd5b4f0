// A derived session is named after its first search. If a late-arriving search has renamed the session, the former
// first search still holds its current id. The row with the lowest precedence value applies.
MATCH (session:Session {id: $session_id})
RETURN 0 AS precedence, session.id AS id
UNION ALL
MATCH (search:Search {id: $first_search_id})
RETURN 1 AS precedence, search.session_id AS id
