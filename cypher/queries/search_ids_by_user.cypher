// Matches on properties instead of SEARCHED edges, which a search without a time or a query does not have.
MATCH (search:Search)
WHERE search.user IN $users OR search.event_user IN $users
RETURN search.id
