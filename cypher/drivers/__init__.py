"""The graph database drivers: LadybugDB (embedded) and Neo4j."""
