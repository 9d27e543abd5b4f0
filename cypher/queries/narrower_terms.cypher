UNWIND $terms AS term_id
MATCH (term:Term {id: term_id})
RETURN term.id, term.narrower
