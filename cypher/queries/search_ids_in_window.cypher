// Returns each visitor's searches in the half-open interval [since, until).
UNWIND $rows AS row
MATCH (user:User {id: row.visitor})
OPTIONAL MATCH (user)-[searched:SEARCHED]->(search:Search)
WHERE searched.time >= row.since AND searched.time < row.until
RETURN search.id
