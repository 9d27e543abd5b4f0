"""The cache of document and query embeddings, which can be rebuilt from the index and the graph."""
