"""A hierarchical RNN over a user's sessions, with attention driven by the query."""
