UNWIND $rows AS row
MATCH (term:Term {id: row.id})
OPTIONAL MATCH (term)<-[about:ABOUT]-(:Fact)
WITH term, count(about) AS fact_count WHERE fact_count = 0
DETACH DELETE term
