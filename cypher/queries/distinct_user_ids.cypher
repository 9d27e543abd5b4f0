// Returns each distinct pair of the two properties that can name the user of a search.
MATCH (search:Search)
RETURN DISTINCT search.user, search.event_user
