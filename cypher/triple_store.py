"""The explicit knowledge graph: facts, the terms that they relate, and the documents that state them.

A fact is active while at least one document states it, unless a manual override adds or removes it. An override takes
precedence over every later extraction. It is stored in the property `ruling`, which is empty if there is none.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import polars as pl
from polars import col

from trailrank.core.records import IS_A, SAME_AS, Extraction, Triple
from trailrank.core.text import normalize_text
from trailrank.cypher.edge_types import LIST_SEPARATOR
from trailrank.cypher.event_store import ID_SCHEMA, select_missing_nodes, write_titles
from trailrank.cypher.event_tables import FACT_OVERRIDE_SCHEMA
from trailrank.cypher.query_runner import QueryRunner

FactOverride = Literal["added", "removed"]

MAX_NARROWER_TERMS = 10
MAX_SOURCES_PER_FACT = 3

_FACT_ID_SEPARATOR = "\t"
_TERM_ROLES = ("subject", "object")
_FACT_SCHEMA = {"id": pl.String, "documents": pl.Int64, "ruling": pl.String}
"""The properties of a `Fact` node. `documents` is the number of documents that state it."""
_TERM_FACT_SCHEMA = {"term": pl.String, "role": pl.String} | _FACT_SCHEMA
_EDGE_SCHEMA = {"source": pl.String, "target": pl.String}
_STATES_EDGE_SCHEMA = _EDGE_SCHEMA | {"sentence": pl.String}


class SupportingSentence(NamedTuple):
    doc_id: str
    sentence: str


class StoredFact(NamedTuple):
    triple: Triple
    document_count: int
    is_manual: bool
    sources: list[SupportingSentence]


def store_extractions(runner: QueryRunner, extractions: Sequence[Extraction]) -> None:
    """Replace the statements of each document in `extractions`, and store its title and digest."""
    document_rows = [(extraction.doc_id, extraction.title, extraction.digest) for extraction in extractions]
    documents = pl.DataFrame(document_rows, ["id", "title", "extracted"], orient="row")
    write_titles(runner, documents.select("id", "title"))
    runner.bind_placeholders(label="Document").run_batch("update_nodes", documents.select("id", "extracted"))

    old_edges = runner.run_batch("facts_by_document", documents.select("id"), _EDGE_SCHEMA).drop_nulls()
    new_edges = _build_states_edges(extractions)
    increments = new_edges.select(id="target", count_change=1)
    decrements = old_edges.select(id="target", count_change=-1)
    count_changes = pl.concat([increments, decrements]).group_by("id").sum()

    edge_runner = runner.bind_placeholders(source_label="Document", edge_type="STATES", target_label="Fact")
    edge_runner.run_batch("drop_edges", old_edges)
    _create_missing_facts(runner, count_changes.select("id"))
    edge_runner.run_batch("add_edges", new_edges)
    facts = _read_facts(runner, count_changes).join(count_changes, on="id")
    _update_facts(runner, facts.select("id", "ruling", documents=col("documents") + col("count_change")))


def build_fact_override(triple: Triple, override: FactOverride) -> pl.DataFrame:
    """Return a one-row table for `write_fact_overrides`."""
    return pl.DataFrame([(_build_fact_id(triple), override)], FACT_OVERRIDE_SCHEMA, orient="row")


def write_fact_overrides(runner: QueryRunner, overrides: pl.DataFrame) -> None:
    """Store `overrides`, a table with `FACT_OVERRIDE_SCHEMA`. Of several rows for one fact, the last applies."""
    overrides = overrides.select(id="fact", ruling="ruling").unique("id", keep="last")
    _create_missing_facts(runner, overrides.select("id"))
    _update_facts(runner, _read_facts(runner, overrides).drop("ruling").join(overrides, on="id"))


def read_fact_overrides(runner: QueryRunner) -> pl.DataFrame:
    return pl.DataFrame(runner.run_query("fact_overrides"), FACT_OVERRIDE_SCHEMA, orient="row")


def find_facts(runner: QueryRunner, terms: Sequence[str], relation: str | None, limit: int) -> list[StoredFact]:
    """Return up to `limit` active facts about `terms`, restricted to `relation` if that is set.

    Manually added facts come first, and then those that the most documents state.
    """
    facts = _read_active_facts(runner, pl.DataFrame({"id": terms}, ID_SCHEMA)).unique("id", maintain_order=True)
    if relation:
        facts = facts.filter(relation=normalize_text(relation))
    facts = facts.head(limit)

    sources_by_fact_id: dict[str, list[SupportingSentence]] = defaultdict(list)
    states_edges = runner.run_batch("fact_sources", facts.select("id"), _STATES_EDGE_SCHEMA).drop_nulls()
    for doc_id, fact_id, sentence in sorted(states_edges.rows()):
        sources_by_fact_id[fact_id].append(SupportingSentence(doc_id, sentence))
    return [
        StoredFact(
            triple=Triple(fact["subject"], fact["relation"], fact["object"]),
            document_count=fact["documents"],
            is_manual=fact["ruling"] == "added",
            sources=sources_by_fact_id[fact["id"]][:MAX_SOURCES_PER_FACT],
        )
        for fact in facts.iter_rows(named=True)
    ]


def read_narrower_terms(runner: QueryRunner, terms: Sequence[str]) -> list[str]:
    """Return the distinct hyponyms and synonyms of `terms`.

    Each term stores its own list, so that a search never traverses the edges of a hub.
    """
    encoded_lists = runner.fetch_mapping("narrower_terms", terms=list(dict.fromkeys(terms)))
    narrower_terms: list[str] = []
    for term in terms:
        if encoded_lists.get(term):
            narrower_terms += encoded_lists[term].split(LIST_SEPARATOR)
    return list(dict.fromkeys(narrower_terms))


def _build_fact_id(triple: Triple) -> str:
    return _FACT_ID_SEPARATOR.join(map(normalize_text, triple))


def _add_triple_columns(facts: pl.DataFrame) -> pl.DataFrame:
    """Add the columns `subject`, `relation` and `object`, parsed from `id`."""
    components = col("id").str.split(_FACT_ID_SEPARATOR)
    return facts.with_columns(components.list.get(index).alias(name) for index, name in enumerate(Triple._fields))


def _select_terms(facts: pl.DataFrame, roles: Iterable[str] = _TERM_ROLES) -> pl.DataFrame:
    """Return the `id` of each distinct term that has one of `roles` in `facts`."""
    return pl.concat(facts.select(id=role) for role in roles).unique()


def _build_states_edges(extractions: Sequence[Extraction]) -> pl.DataFrame:
    """Return one edge per document and fact, with the first sentence that states the fact."""
    rows = [
        (extraction.doc_id, _build_fact_id(statement.triple), statement.sentence)
        for extraction in extractions
        for statement in extraction.statements
    ]
    return pl.DataFrame(rows, _STATES_EDGE_SCHEMA, orient="row").unique(list(_EDGE_SCHEMA), keep="first")


def _read_facts(runner: QueryRunner, fact_ids: pl.DataFrame) -> pl.DataFrame:
    return runner.bind_placeholders(label="Fact").run_batch("nodes_by_id", fact_ids.select("id"), _FACT_SCHEMA)


def _read_active_facts(runner: QueryRunner, terms: pl.DataFrame) -> pl.DataFrame:
    """Return one row per term and active fact about it, manually added facts first, then by document count."""
    facts = runner.run_batch("facts_by_term", terms, _TERM_FACT_SCHEMA).drop_nulls()
    active_facts = _add_triple_columns(facts.filter(col("ruling") != "removed"))
    return active_facts.sort("ruling", "documents", "id", descending=[True, True, False])


def _create_missing_facts(runner: QueryRunner, fact_ids: pl.DataFrame) -> None:
    """Create each fact in `fact_ids` that is not stored, with its terms and its `ABOUT` edges."""
    facts = _add_triple_columns(select_missing_nodes(runner, "Fact", fact_ids))
    new_terms = select_missing_nodes(runner, "Term", _select_terms(facts))
    runner.bind_placeholders(label="Term").run_batch("add_nodes", new_terms)
    fact_nodes = facts.with_columns(documents=pl.lit(0, pl.Int64), ruling=pl.lit(""))
    runner.bind_placeholders(label="Fact").run_batch("add_nodes", fact_nodes)
    about_edges = pl.concat(facts.select(source="id", target=role, role=pl.lit(role)) for role in _TERM_ROLES)
    edge_runner = runner.bind_placeholders(source_label="Fact", edge_type="ABOUT", target_label="Term")
    edge_runner.run_batch("add_edges", about_edges)


def _update_facts(runner: QueryRunner, facts: pl.DataFrame) -> None:
    """Store the properties of `facts`. A fact with no document and no override is deleted, as are its unused terms."""
    facts = _add_triple_columns(facts)
    is_unsupported = (col("documents") == 0) & (col("ruling") == "")
    unsupported_facts = facts.filter(is_unsupported)
    fact_runner = runner.bind_placeholders(label="Fact")
    fact_runner.run_batch("update_nodes", facts.filter(~is_unsupported).select(*_FACT_SCHEMA))
    fact_runner.run_batch("drop_nodes", unsupported_facts.select("id"))
    _update_narrower_terms(runner, facts)
    runner.run_batch("drop_unused_terms", _select_terms(unsupported_facts))


def _update_narrower_terms(runner: QueryRunner, changed_facts: pl.DataFrame) -> None:
    """Rebuild the `narrower` list of each term whose hyponyms or synonyms are affected by `changed_facts`."""
    hypernyms = _select_terms(changed_facts.filter(relation=IS_A), ["object"])
    synonyms = _select_terms(changed_facts.filter(relation=SAME_AS))
    affected_terms = pl.concat([hypernyms, synonyms]).unique()

    is_object = col("role") == "object"
    names_narrower_term = (col("relation") == SAME_AS) | ((col("relation") == IS_A) & is_object)
    related_term = pl.when(is_object).then("subject").otherwise("object")
    narrower_lists = (
        _read_active_facts(runner, affected_terms)
        .filter(names_narrower_term)
        .group_by(id="term")
        .agg(narrower=related_term.head(MAX_NARROWER_TERMS).str.join(LIST_SEPARATOR))
    )
    term_nodes = affected_terms.join(narrower_lists, on="id", how="left").fill_null("")
    runner.bind_placeholders(label="Term").run_batch("update_nodes", term_nodes)
