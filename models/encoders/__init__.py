"""Transformer encoders: the bi-encoder for embeddings and the cross-encoder for reranking."""
