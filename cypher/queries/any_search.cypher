// Returns one row if the graph holds a search, and no row otherwise.
MATCH (search:Search)
RETURN search.id LIMIT 1
