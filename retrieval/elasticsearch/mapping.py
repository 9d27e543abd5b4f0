"""Reads the mappings of an external index, and the field values of its documents."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from trailrank.retrieval.elasticsearch.client import Json

TEXT_TYPES = ("text", "match_only_text", "search_as_you_type", "annotated_text")
INTEGER_TYPES = ("long", "integer", "short", "byte", "unsigned_long")
VECTOR_TYPES = ("dense_vector", "sparse_vector", "knn_vector", "rank_features")
CONTAINER_TYPES = ("object", "nested")


class MappedField(NamedTuple):
    name: str
    """The complete dotted path."""
    mapping_type: str
    nested_path: str = ""
    """The innermost `nested` field that contains this field, if any."""
    keyword_subfield: str = ""
    """The subfield that holds the complete value of a text field, if any."""
    has_standard_analyzer: bool = True

    @property
    def is_text(self) -> bool:
        return self.mapping_type in TEXT_TYPES

    @property
    def exact_name(self) -> str:
        """The field to use for exact matches, ranges, sorting and aggregations."""
        return self.keyword_subfield or self.name

    def wrap_query(self, query: Json) -> Json:
        """Return `query` on this field, wrapped in a `nested` query if the field requires one."""
        if not self.nested_path:
            return query
        return {"nested": {"path": self.nested_path, "query": query, "score_mode": "max"}}


def parse_mapped_fields(descriptions: Mapping[str, Json]) -> dict[str, MappedField]:
    """Return the fields, by name, of all indexes in `descriptions`, which is a response of the get index API."""
    fields: dict[str, MappedField] = {}
    for description in descriptions.values():
        custom_analyzers = description["settings"]["index"].get("analysis", {}).get("analyzer", {})
        default_analyzer = "default" if "default" in custom_analyzers else "standard"
        mappings = description["mappings"]
        properties = mappings.get("properties", {}) | mappings.get("runtime", {})
        for field in _walk_properties(properties, default_analyzer):
            fields[field.name] = field
    return fields


def extract_values(source: Any, path: str) -> Iterator[str]:
    """Yield the scalar values at or below the dotted `path` of a document's `source`, as strings.

    Any element of the path may be a list, null or absent, and a key may itself contain dots.
    """
    if isinstance(source, list):
        for item in source:
            yield from extract_values(item, path)
    elif isinstance(source, dict):
        for key, value in source.items():
            if not path or path == key:
                yield from extract_values(value, "")
            elif path.startswith(f"{key}."):
                yield from extract_values(value, path.removeprefix(f"{key}."))
    elif source is not None and not path:
        yield str(source)


def _walk_properties(
    properties: Json, default_analyzer: str, path_prefix: str = "", nested_path: str = ""
) -> Iterator[MappedField]:
    """Yield each field of `properties`, followed by its child fields or subfields."""
    for key, definition in properties.items():
        name = path_prefix + key
        mapping_type = definition.get("type", "object")
        subfields = definition.get("fields", {})
        yield MappedField(
            name=name,
            mapping_type=mapping_type,
            nested_path=nested_path,
            keyword_subfield=_find_keyword_subfield(name, subfields) if mapping_type in TEXT_TYPES else "",
            has_standard_analyzer=definition.get("analyzer", default_analyzer) == "standard",
        )
        children = definition.get("properties", subfields)
        child_nested_path = name if mapping_type == "nested" else nested_path
        yield from _walk_properties(children, default_analyzer, f"{name}.", child_nested_path)


def _find_keyword_subfield(parent_name: str, subfields: Json) -> str:
    for key, definition in subfields.items():
        if definition["type"] == "keyword":
            return f"{parent_name}.{key}"
    return ""
