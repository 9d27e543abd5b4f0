// A writer reads, computes and writes back. Locking this node first serializes writers, on any number of machines.
MATCH (store:Store {id: 'trailrank'})
SET store.writes = store.writes + 1
