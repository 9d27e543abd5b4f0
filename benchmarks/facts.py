"""Prints a random sample of each extractor's facts, each with its source sentence, so that they can be labeled.

usage: python benchmarks/facts.py [--facts N] [--seed N]

It reads the index that the settings name. Documents whose id is a multiple of five are skipped, because the extraction
rules were developed on them.
"""

import argparse
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from random import Random

from trailrank.backend.stores import open_index
from trailrank.core.records import IS_A, Document, Triple
from trailrank.core.settings import load_settings
from trailrank.knowledge.extraction.extractor import FactExtractor

DEVELOPMENT_ID_DIVISOR = 5


def is_development_document(document: Document) -> bool:
    return document.id.isdecimal() and int(document.id) % DEVELOPMENT_ID_DIVISOR == 0


def extract_facts(extractor: FactExtractor, documents: Sequence[Document]) -> dict[Triple, str]:
    """Return each distinct fact of `documents` with the last sentence that states it, and print the throughput."""
    start_time = time.perf_counter()
    sentence_by_triple: dict[Triple, str] = {}
    for extraction in extractor.extract(documents):
        for statement in extraction.statements:
            sentence_by_triple[statement.triple] = statement.sentence
    documents_per_second = len(documents) / (time.perf_counter() - start_time)
    print(f"{len(documents)} documents, at {documents_per_second:.0f} a second")
    return sentence_by_triple


def print_sample(extractor_name: str, sentence_by_triple: Mapping[Triple, str], sample_size: int, seed: int) -> None:
    print(f"{extractor_name}: {len(sentence_by_triple)} distinct facts")
    sample = Random(seed).sample(sorted(sentence_by_triple), min(sample_size, len(sentence_by_triple)))
    for line_number, triple in enumerate(sample, start=1):
        print(line_number, " | ".join(triple), sentence_by_triple[triple], sep="\t")


def run_benchmark(sample_size: int, seed: int) -> None:
    settings = load_settings()
    with closing(open_index(settings)) as index:
        documents = [document for document in index.scan() if not is_development_document(document)]
    facts = extract_facts(FactExtractor(settings.spacy_model), documents)
    is_a_facts = {triple: sentence for triple, sentence in facts.items() if triple.relation == IS_A}
    relation_facts = {triple: sentence for triple, sentence in facts.items() if triple.relation != IS_A}
    print_sample("is-a", is_a_facts, sample_size, seed)
    print_sample("relations", relation_facts, sample_size, seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    run_benchmark(arguments.facts, arguments.seed)


if __name__ == "__main__":
    main()
