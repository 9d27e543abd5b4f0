"""File readers that produce rows, independent of the log format."""
