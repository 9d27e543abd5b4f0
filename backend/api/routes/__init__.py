"""The routers of the REST API. A route's `name` determines its OpenAPI operation id, which is public."""
