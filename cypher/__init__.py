"""The session graph: its Cypher queries, its schema, and the drivers of the two databases that can hold it."""
