"""Query templates: the user's search request, with the placeholder `{{query}}` for the visitor's text."""

import json
import re
from pathlib import Path
from typing import Any

from trailrank.core.errors import InputError
from trailrank.retrieval.elasticsearch.client import Json
from trailrank.retrieval.elasticsearch.query_builder import MATCH_ALL_QUERY

SUPPORTED_KEYS = {
    "_source",
    "aggs",
    "from",
    "highlight",
    "min_score",
    "post_filter",
    "query",
    "rescore",
    "runtime_mappings",
    "size",
    "sort",
    "track_total_hits",
}

_PLACEHOLDER = re.compile(r"\{\{\s*query\s*\}\}")
_SUBQUERY_KEYS = {
    "bool": ("must", "should", "filter"),
    "boosting": ("positive",),
    "constant_score": ("filter",),
    "dis_max": ("queries",),
    "function_score": ("query",),
    "has_child": ("query",),
    "has_parent": ("query",),
    "nested": ("query",),
    "pinned": ("organic",),
    "script_score": ("query",),
}
"""For each compound query type, the keys of the subqueries that select its matches."""
_CODE_KEYS = ("source", "inline", "script", "regexp")
"""The server executes the strings under these keys, so they must not contain the visitor's text."""
_WILDCARD_SYNTAX = re.compile(r"[*?\\]")
_QUERY_STRING_SYNTAX = re.compile(r'[-+=&|!(){}\[\]^"~*?:\\/]')
_QUERY_STRING_OPERATORS = re.compile(r"\b(AND|OR|NOT)\b")
_ANGLE_BRACKETS = re.compile("[<>]")


def read_template(path: Path) -> Json:
    """Return the search request in the file `path`, which may also hold just a query.

    Raises `InputError` if the request is malformed, unsafe, or incompatible with reranking.
    """
    try:
        template = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(template, dict) or not _has_placeholder(template):
        raise InputError(f"{path} must be a search request with {{{{query}}}} where the visitor's text goes.")
    if "query" not in template:
        template = {"query": template}
    if "aggregations" in template:
        template["aggs"] = template.pop("aggregations")
    unsupported_keys = template.keys() - SUPPORTED_KEYS
    if unsupported_keys:
        raise InputError(f"{path} has `{min(unsupported_keys)}`, which is not supported with reranking; remove it.")
    # Both calls raise for an invalid template, which is thus rejected at startup instead of at the first search.
    bind_placeholders(template, "example")
    extract_filters(template["query"])
    return template


def bind_placeholders(node: Any, text: str, parent_key: str = "") -> Any:
    """Return a copy of the parsed JSON `node` with `text` in place of every placeholder.

    `text` is escaped wherever the server would parse it as syntax. `parent_key` is the key that holds `node`.
    """
    if isinstance(node, str):
        if parent_key in _CODE_KEYS and _PLACEHOLDER.search(node):
            raise InputError("The query template has {{query}} in a script or a regexp; pass it in `params`.")
        # A replacement string, unlike a function, would have its backslashes interpreted.
        return _PLACEHOLDER.sub(lambda _: text, node)
    if isinstance(node, list):
        return [bind_placeholders(item, text, parent_key) for item in node]
    if isinstance(node, dict):
        bound_node = {}
        for key, child in node.items():
            # The pattern of a `regexp` query is below a field name, so that key applies to all descendants.
            effective_key = "regexp" if parent_key == "regexp" else key
            bound_node[key] = bind_placeholders(child, _escape_text(text, key), effective_key)
        return bound_node
    return node


def extract_filters(query: Any) -> Any:
    """Return `query` with `match_all` in place of each leaf query that contains a placeholder.

    The result holds the conditions that the template puts on a document regardless of the visitor's text.
    """
    if isinstance(query, list):
        return [extract_filters(subquery) for subquery in query]
    if not _has_placeholder(query):
        return query
    ((query_type, options),) = query.items()
    if query_type in _SUBQUERY_KEYS:
        filter_options = {key: value for key, value in options.items() if key != "inner_hits"}
        for key in _SUBQUERY_KEYS[query_type]:
            if key in options:
                filter_options[key] = extract_filters(options[key])
        return {query_type: filter_options}
    if query_type == "hybrid" or '"filter"' in json.dumps(options):
        raise InputError(f"The query template's filters cannot be extracted from `{query_type}`; put them in a `bool`.")
    return MATCH_ALL_QUERY


def _has_placeholder(node: Any) -> bool:
    return _PLACEHOLDER.search(json.dumps(node)) is not None


def _escape_text(text: str, query_type: str) -> str:
    """Return `text` in a form that a query of `query_type` treats literally."""
    if query_type == "wildcard":
        return _WILDCARD_SYNTAX.sub(r"\\\g<0>", text)
    if query_type in ("query_string", "simple_query_string"):
        # Angle brackets and operators cannot be escaped, so they are removed and lowercased.
        text = _ANGLE_BRACKETS.sub(" ", text)
        text = _QUERY_STRING_OPERATORS.sub(lambda operator: operator.group().lower(), text)
        return _QUERY_STRING_SYNTAX.sub(r"\\\g<0>", text)
    return text
