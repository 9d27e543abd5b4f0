"""The document index in a local directory, implemented with tantivy."""
