"""The REST API, the web console and the model server."""
