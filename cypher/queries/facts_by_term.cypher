UNWIND $rows AS row
MATCH (term:Term {id: row.id})
OPTIONAL MATCH (term)<-[about:ABOUT]-(fact:Fact)
RETURN term.id, about.role, fact.id, fact.documents, fact.ruling
