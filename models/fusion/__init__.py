"""Score fusion: how several models' scores become one ranking. Nothing here imports torch."""
