UNWIND $rows AS row
MATCH (document:Document {id: row.id})
OPTIONAL MATCH (document)-[:STATES]->(fact:Fact)
RETURN document.id, fact.id
