"""The document index: tantivy, Elasticsearch or OpenSearch behind one protocol."""
