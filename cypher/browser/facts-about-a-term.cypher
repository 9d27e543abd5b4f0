// trailrank: facts about a term
// Shows each fact with up to three documents that state it. Terms are stored in lowercase.
WITH 'jaguar' AS term_text
MATCH facts = (:Term {id: term_text})<-[:ABOUT]-(fact:Fact)-[:ABOUT]->(:Term) WHERE fact.ruling <> 'removed'
WITH facts, fact ORDER BY fact.documents DESC LIMIT 25
RETURN facts, COLLECT { MATCH stated = (:Document)-[:STATES]->(fact) RETURN stated LIMIT 3 } AS sources
