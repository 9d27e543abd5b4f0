"""The rankers, their features and fusion, the embeddings and the bundle format. Nothing here reads a store."""
