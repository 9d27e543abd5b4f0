"""The features of a search's candidates, shared by the first-stage models."""
