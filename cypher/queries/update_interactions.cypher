UNWIND $rows AS row
MATCH (search:Search {id: row.search_id})
MATCH (document:Document {id: row.doc_id})
MERGE (search)-[interaction:INTERACTED {type: row.type}]->(document)
SET interaction.time = row.time, interaction.position = row.position
