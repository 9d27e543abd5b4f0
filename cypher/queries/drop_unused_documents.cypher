// A document without a title was never indexed, so its node exists only as the target of interactions.
UNWIND $rows AS row
MATCH (document:Document {id: row.id})
WHERE document.title IS NULL
OPTIONAL MATCH (document)<-[interaction:INTERACTED]-(:Search)
WITH document, count(interaction) AS interaction_count WHERE interaction_count = 0
DETACH DELETE document
