"""What people use: the search pipeline, training, the REST API and the command line."""
