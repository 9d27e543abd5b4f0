MATCH (session:Session {id: $session_id})
RETURN session.includes_ids
