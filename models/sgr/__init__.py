"""The Symbolic Graph Ranker (Wu et al., WWW 2024, arXiv 2505.14156)."""
