"""Compares each query expansion strategy with plain BM25, on the Cranfield collection.

usage: python benchmarks/expansion.py DIRECTORY [--half odd|even]

DIRECTORY holds cran.all.1400, cran.qry and cranqrel. The odd-numbered queries are for tuning, and the even-numbered
ones for reporting.
"""

import argparse
import re
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, get_args

import ir_measures
import numpy as np
from numpy.typing import NDArray

from trailrank.backend.search.schemas import SearchRequest
from trailrank.backend.services.connection import open_local_services
from trailrank.backend.services.protocol import Services
from trailrank.core.records import Document, ExpansionStrategy
from trailrank.core.settings import Settings
from trailrank.retrieval.embedded.index import EmbeddedIndex
from trailrank.retrieval.protocol import IndexQuery

RESULT_COUNT = 10
METRIC = ir_measures.nDCG @ RESULT_COUNT
REFERENCE_SYSTEM = "bm25"
RESAMPLE_COUNT = 2000
DEADLINE_MS = 60_000
"""Long enough that no search skips its expansion."""
GRADE_BY_CRANFIELD_CODE = {"1": 4, "2": 3, "3": 2, "4": 1}
"""Cleverdon's codes run from 1, a complete answer, to 4, of minimum interest. Any other code means irrelevant."""

_RECORD_START_PATTERN = re.compile(r"^\.I .*$", re.MULTILINE)
_SECTION_START_PATTERN = re.compile(r"^\.([TABW])\s*$", re.MULTILINE)

type SearchFunction = Callable[[str], list[str]]
"""Returns the document ids for a query, in rank order."""


class TestCollection(NamedTuple):
    documents: list[Document]
    queries: dict[str, str]
    """The text of each query, by query id."""
    qrels: dict[str, dict[str, int]]
    """The relevance grades, by query id and document id."""


def read_records(path: Path) -> dict[int, dict[str, str]]:
    """Return the records of a Cranfield file by their position from 1, which is the id that `cranqrel` uses.

    A record maps each section's letter to its text: `T` is the title, and `W` is the abstract or the query.
    """
    records: dict[int, dict[str, str]] = {}
    _, *record_texts = _RECORD_START_PATTERN.split(path.read_text())
    for position, record_text in enumerate(record_texts, start=1):
        _, *letters_and_texts = _SECTION_START_PATTERN.split(record_text)
        records[position] = {letter: " ".join(text.split()) for letter, text in batched(letters_and_texts, 2)}
    return records


def read_cranfield(directory: Path, half: str) -> TestCollection:
    """Return all documents, and the queries with their grades whose ids are `half`: "odd" or "even"."""
    document_records = read_records(directory / "cran.all.1400")
    documents = [Document(str(doc_id), record["T"], record["W"]) for doc_id, record in document_records.items()]

    remainder = 1 if half == "odd" else 0
    query_records = read_records(directory / "cran.qry")
    queries = {str(query_id): record["W"] for query_id, record in query_records.items() if query_id % 2 == remainder}

    qrels: dict[str, dict[str, int]] = {query_id: {} for query_id in queries}
    for line in (directory / "cranqrel").read_text().splitlines():
        query_id, doc_id, code = line.split()
        if query_id in queries and code in GRADE_BY_CRANFIELD_CODE:
            qrels[query_id][doc_id] = GRADE_BY_CRANFIELD_CODE[code]
    return TestCollection(documents, queries, qrels)


def search_trailrank(services: Services, expand: ExpansionStrategy | bool, query: str) -> list[str]:
    response = services.ranking.search(SearchRequest(query=query, ranker="bm25", expand=expand))
    return [hit.id for hit in response.hits]


def search_index(index: EmbeddedIndex, query: str) -> list[str]:
    return [hit.document.id for hit in index.search(IndexQuery(query, RESULT_COUNT))]


def evaluate_system(search: SearchFunction, collection: TestCollection) -> NDArray[np.float64]:
    """Return `METRIC` for each query of `collection`. A query without hits scores 0."""
    run: dict[str, dict[str, float]] = {}
    for query_id, query in collection.queries.items():
        run[query_id] = {doc_id: -float(rank) for rank, doc_id in enumerate(search(query))}
    value_by_query_id = {
        result.query_id: result.value for result in ir_measures.iter_calc([METRIC], collection.qrels, run)
    }
    return np.array([value_by_query_id.get(query_id, 0.0) for query_id in collection.queries])


def evaluate_systems(collection: TestCollection, data_directory: Path) -> dict[str, NDArray[np.float64]]:
    with (
        open_local_services(Settings(data=data_directory, deadline_ms=DEADLINE_MS)) as services,
        closing(EmbeddedIndex(data_directory / "single-field-index")) as single_field_index,
    ):
        services.catalog.add_documents(collection.documents)
        single_field_index.upsert([Document(document.id, "", document.text) for document in collection.documents])
        systems: dict[str, SearchFunction] = {
            REFERENCE_SYSTEM: partial(search_trailrank, services, False),
            "BM25 on one stemmed field": partial(search_index, single_field_index),
        }
        for strategy in get_args(ExpansionStrategy):
            systems[f"expand={strategy}"] = partial(search_trailrank, services, strategy)
        return {name: evaluate_system(search, collection) for name, search in systems.items()}


def print_results(values_by_system: Mapping[str, NDArray[np.float64]]) -> None:
    """Print each system's mean, and its ratio to the reference with a 95% interval from a paired bootstrap."""
    reference_values = values_by_system[REFERENCE_SYSTEM]
    query_count = len(reference_values)
    resamples = np.random.default_rng(0).integers(query_count, size=(RESAMPLE_COUNT, query_count))
    for name, values in values_by_system.items():
        ratio = values.mean() / reference_values.mean()
        resampled_ratios = values[resamples].mean(axis=1) / reference_values[resamples].mean(axis=1)
        lower, upper = np.percentile(resampled_ratios, [2.5, 97.5])
        print(f"{name:26} {values.mean():.4f}  {ratio:.3f} [{lower:.3f}, {upper:.3f}]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--half", choices=["odd", "even"], default="even")
    arguments = parser.parse_args()

    collection = read_cranfield(arguments.directory, arguments.half)
    with TemporaryDirectory() as data_directory:
        values_by_system = evaluate_systems(collection, Path(data_directory))
    print(f"{METRIC} on the {len(collection.queries)} {arguments.half} queries")
    print_results(values_by_system)


if __name__ == "__main__":
    main()
