"""The semantic knowledge graph, computed from an index's term counts, and the extraction of facts from text."""
