"""Queries for an external index: one that the user created, and that is searched with their query template."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from trailrank.core.errors import InputError
from trailrank.core.records import Document
from trailrank.core.settings import Settings
from trailrank.retrieval.elasticsearch.client import Json
from trailrank.retrieval.elasticsearch.mapping import (
    CONTAINER_TYPES,
    INTEGER_TYPES,
    VECTOR_TYPES,
    MappedField,
    extract_values,
    parse_mapped_fields,
)
from trailrank.retrieval.elasticsearch.query_builder import QueryBuilder, build_at_least_query
from trailrank.retrieval.elasticsearch.query_template import bind_placeholders, extract_filters, read_template
from trailrank.retrieval.expressions import ALL_TEXT_FIELDS
from trailrank.retrieval.filters import FilterValue, Range
from trailrank.retrieval.protocol import IndexQuery, SearchExtras, Sort

DEFAULT_TEMPLATE_TITLE_BOOST = 2
MAX_INTEGER_ID_DIGITS = 18
"""A number with more digits may overflow a `long` field."""
SUGGESTED_FIELD_COUNT = 5

_TOTAL_AGGREGATION = "trailrank_total"
_METADATA_FIELDS = {"_id": MappedField("_id", "keyword"), "_score": MappedField("_score", "float")}


class ExternalQueryBuilder(QueryBuilder):
    """Builds queries from the field names and the template in `settings`, and the indexes' `descriptions`.

    The constructor raises `InputError` if `settings` name a field that no index has.
    """

    def __init__(self, settings: Settings, descriptions: Mapping[str, Json]) -> None:
        self._index_name = settings.index_name
        self._fields = parse_mapped_fields(descriptions) | _METADATA_FIELDS
        self._id_field = self._require_field(settings.id_field, "TRAILRANK_ID_FIELD")
        self._title_field = self._require_field(settings.title_field, "TRAILRANK_TITLE_FIELD")
        # "body" is the default of `body_fields`, so the index need not have it.
        body_names = [name for name in settings.body_fields if name != "body" or name in self._fields]
        self._body_fields = [self._require_field(name, "TRAILRANK_BODY_FIELDS") for name in body_names]

        if settings.query_template:
            self._template = read_template(settings.query_template)
            queries = self._select_template_options("query", "post_filter").values()
            self._template_filters = [extract_filters(query) for query in queries]
        else:
            self._template = self._build_default_template()
            self._template_filters = []
        self.source_filter = self._build_source_filter()

    @property
    def has_fixed_sort(self) -> bool:
        """Whether the template's primary sort key is anything but the score."""
        primary_key = _ensure_list(self._template.get("sort") or "_score")[0]
        if isinstance(primary_key, dict):
            return "_score" not in primary_key
        return primary_key != "_score"

    def build_search_body(self, index_query: IndexQuery) -> Json:
        body = super().build_search_body(index_query) | self._select_template_options("runtime_mappings")
        if index_query.doc_ids is not None:
            return body
        if index_query.sort:
            return body | self._select_template_options("min_score") | {"sort": self._build_sort(index_query.sort)}
        ranking_options = self._select_template_options("sort", "rescore", "min_score")
        return body | bind_placeholders(ranking_options, index_query.query) | {"track_scores": True}

    def build_extras_body(
        self, index_query: IndexQuery, page_ids: Sequence[str], overrides: Mapping[str, Any]
    ) -> Json | None:
        """Return the search for `ExternalIndex.fetch_extras`, or None if no extras are requested."""
        template_options = self._select_template_options("aggs", "highlight", "track_total_hits")
        body = bind_placeholders(template_options, index_query.query)
        body |= {key: value for key, value in overrides.items() if value}
        if not body:
            return None

        body |= self._select_template_options("runtime_mappings", "min_score")
        body["_source"] = [self._id_field.name]
        # Aggregations ignore `post_filter`, so it can restrict the hits to the page without affecting them.
        body["post_filter"] = self.build_id_filter(page_ids)
        body["size"] = len(page_ids) if "highlight" in body else 0
        # The template's own `post_filter` must not affect them either. Its query applies the remaining filters itself,
        # except to the documents that match only an expansion term.
        ignore_template_filters = not index_query.match_expansion_terms
        body["query"] = self.build_query(replace(index_query, ignore_template_filters=ignore_template_filters))
        if body.pop("track_total_hits", None):
            # The server's total would count only the page.
            filters = bind_placeholders(self._template_filters, index_query.query)
            body["aggs"] = body.get("aggs", {}) | {_TOTAL_AGGREGATION: {"filter": {"bool": {"filter": filters}}}}
        return body

    def parse_extras(self, response: Json) -> SearchExtras:
        """Parse the `response` to the search that `build_extras_body` returned."""
        aggregations = response.get("aggregations", {})
        total = aggregations.pop(_TOTAL_AGGREGATION, {}).get("doc_count")
        hits = response["hits"]["hits"]
        highlights = {self._get_doc_id(hit): hit["highlight"] for hit in hits if "highlight" in hit}
        return SearchExtras(total, aggregations or None, highlights)

    def build_query_filters(self, index_query: IndexQuery) -> list[Json]:
        filters = super().build_query_filters(index_query)
        if not index_query.ignore_template_filters:
            filters += bind_placeholders(self._template_filters, index_query.query)
        if self._id_field.name != "_id":
            filters.append({"exists": {"field": self._id_field.name}})
        return filters

    def build_text_query(self, query: str) -> Json:
        return bind_placeholders(self._template["query"], query)

    def build_expansion_queries(self, expansion_terms: Mapping[str, float]) -> list[Json]:
        text_fields = self._find_text_fields(ALL_TEXT_FIELDS)
        queries = []
        for term, weight in expansion_terms.items():
            options = {"query": term, "boost": weight, "operator": "and"}
            queries += [field.wrap_query({"match": {field.name: options}}) for field in text_fields]
        return queries

    def build_id_filter(self, doc_ids: Sequence[str]) -> Json:
        if self._id_field.mapping_type in INTEGER_TYPES:
            # One id that is not an integer would fail the entire request.
            doc_ids = [doc_id for doc_id in doc_ids if doc_id.isdecimal() and len(doc_id) <= MAX_INTEGER_ID_DIGITS]
        return {"terms": {self._id_field.exact_name: list(doc_ids)}}

    def build_field_filter(self, field: str, filter_value: FilterValue) -> Json:
        # The mappings were read at startup, so an unknown field may have been added since.
        fallback_field = self._id_field if field == "id" else MappedField(field, "keyword")
        mapped_field = self._fields.get(field, fallback_field)
        if isinstance(filter_value, Range):
            query = {"range": {mapped_field.exact_name: filter_value.model_dump(exclude_none=True)}}
        elif mapped_field.is_text and not mapped_field.keyword_subfield:
            query = build_at_least_query(1, [{"match_phrase": {field: value}} for value in _ensure_list(filter_value)])
        else:
            query = {"terms": {mapped_field.exact_name: _ensure_list(filter_value)}}
        return mapped_field.wrap_query(query)

    def build_phrase_filter(self, field: str, text: str) -> Json:
        queries = [
            text_field.wrap_query({"match_phrase": {text_field.name: text}})
            for text_field in self._find_text_fields(field)
        ]
        return build_at_least_query(1, queries)

    def build_value_aggregation_options(self, field: str) -> Json:
        mapped_field = self._require_field(field, "field")
        if mapped_field.nested_path:
            raise InputError(f"Terms cannot be discovered in the nested field {field}; give `values`.", "field")
        return {"field": mapped_field.exact_name}

    def parse_value_bucket(self, bucket: Json) -> str | None:
        return str(bucket.get("key_as_string", bucket["key"]))

    def parse_hit(self, hit: Json) -> Document:
        source = hit.get("_source", {})
        title = " ".join(extract_values(source, self._title_field.name))
        body_texts: list[str] = []
        for field in self._body_fields:
            body_texts += extract_values(source, field.name)
        fields = {name: value for name, value in source.items() if name not in ("id", "title")}
        return Document(self._get_doc_id(hit), title, " ".join(body_texts), fields)

    def resolve_text_fields(self, field: str) -> list[str]:
        return [text_field.name for text_field in self._find_text_fields(field)]

    def has_verbatim_terms(self, text_field: str) -> bool:
        return self._fields[text_field].has_standard_analyzer

    def _get_doc_id(self, hit: Json) -> str:
        """Return the document id of `hit`, or "" if it lacks the id field."""
        if self._id_field.name == "_id":
            return hit["_id"]
        return next(extract_values(hit.get("_source", {}), self._id_field.name), "")

    def _find_text_fields(self, name: str) -> list[MappedField]:
        """Return the text fields that hold the words of `name`: a field of the index, "title", "body" or "text".

        Apart from the title and the body, a text field with a keyword subfield is treated as complete values, unless
        `name` ends in ".words".
        """
        content_fields = [self._title_field, *self._body_fields]
        aliases = {"title": [self._title_field], "body": self._body_fields, ALL_TEXT_FIELDS: content_fields}
        aliased_fields = aliases.get(name)
        if aliased_fields:
            return [field for field in aliased_fields if field.is_text]

        field = self._fields.get(name.removesuffix(".words"))
        if field is None or not field.is_text:
            return []
        if field in content_fields or not field.keyword_subfield or name.endswith(".words"):
            return [field]
        return []

    def _require_field(self, name: str, parameter: str) -> MappedField:
        """Return the leaf field `name`, or raise an `InputError` that suggests other values for `parameter`."""
        field = self._fields.get(name)
        if field is not None and field.mapping_type not in CONTAINER_TYPES:
            return field
        leaf_names = [field.name for field in self._fields.values() if field.mapping_type not in CONTAINER_TYPES]
        suggestions = ", ".join(get_close_matches(name, leaf_names, SUGGESTED_FIELD_COUNT, cutoff=0))
        raise InputError(
            f"The index {self._index_name} has no field {name}; set {parameter} to one such as {suggestions}."
        )

    def _build_default_template(self) -> Json:
        boosts = {self._title_field: DEFAULT_TEMPLATE_TITLE_BOOST} | dict.fromkeys(self._body_fields, 1)
        match_queries = [
            field.wrap_query({"match": {field.name: {"query": "{{query}}", "boost": boost, "lenient": True}}})
            for field, boost in boosts.items()
        ]
        return {"query": {"bool": {"should": match_queries}}}

    def _build_source_filter(self) -> Json:
        """Return the template's `_source` option, with the id, title and body added and the vector fields removed."""
        source_option = self._template.get("_source", True)
        if source_option is True:
            source_option = {}
        elif not isinstance(source_option, dict):
            source_option = {"includes": source_option or []}
        required_names = [field.name for field in (self._id_field, self._title_field, *self._body_fields)]
        vector_names = [field.name for field in self._fields.values() if field.mapping_type in VECTOR_TYPES]
        return {
            "includes": [*_ensure_list(source_option.get("includes", "*")), *required_names],
            "excludes": [*_ensure_list(source_option.get("excludes", [])), *vector_names],
        }

    def _build_sort(self, sort: Sort) -> list[Json]:
        sort_clauses = []
        for orders_by_field in sort:
            for name, order in orders_by_field.items():
                field = self._require_field(name, "sort")
                options: Json = {"order": order}
                if field.nested_path:
                    options["nested"] = {"path": field.nested_path}
                sort_clauses.append({field.exact_name: options})
        return sort_clauses

    def _select_template_options(self, *keys: str) -> Json:
        return {key: self._template[key] for key in keys if key in self._template}


def _ensure_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
