// Returns one page of searches in order of time and id, starting after the cursor ($time, $search_id).
MATCH (search:Search)
WHERE search.time >= $time AND (search.time > $time OR search.id > $search_id)
RETURN search.time, search.id ORDER BY search.time, search.id LIMIT {{limit}}
