"""Point-in-time replay of the search log, shared by training and evaluation."""
