"""The document index on an Elasticsearch or OpenSearch server."""
