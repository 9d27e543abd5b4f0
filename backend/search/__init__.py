"""The ranking pipeline, and the stages, pagination and logging of a live request."""
