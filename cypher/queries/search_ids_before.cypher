// Returns the oldest searches before $time. A time of 0 is unknown, and is skipped.
MATCH (search:Search)
WHERE search.time > 0 AND search.time < $time
RETURN search.id ORDER BY search.time LIMIT {{limit}}
