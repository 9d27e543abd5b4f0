// Returns the click count and the top-neighbor lists of each document that has a click.
UNWIND $doc_ids AS doc_id
MATCH (document:Document {id: doc_id})
WHERE document.clicks > 0
RETURN document.id, document.clicks, document.chose_back_weights,
       document.clicked_back_ids, document.clicked_back_weights,
       document.transfer_to_ids, document.transfer_to_weights,
       document.transfer_to_back_ids, document.transfer_to_back_weights
