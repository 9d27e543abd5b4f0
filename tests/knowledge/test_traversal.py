"""Compares random traversals with a brute-force implementation, on every kind of index."""

import math
import random
from fractions import Fraction
from typing import NamedTuple

from tests.knowledge.sample_data import INGREDIENTS
from trailrank.core.records import Document
from trailrank.knowledge.schemas import TraverseRequest
from trailrank.knowledge.traversal import traverse_graph
from trailrank.retrieval.elasticsearch.term_counter import ServerTermCounter

TAGS = ["Home & garden", "food", "größe"]
BODY_PREDICATES = {
    "salt": lambda body: "salt" in body.split(),
    "oil egg": lambda body: {"oil", "egg"} <= set(body.split()),
    '"oil egg"': lambda body: "oil egg" in body,
    "mint OR lime -rice": lambda body: "mint" in body or ("lime" in body and "rice" not in body),
    "nothing": lambda body: False,
}
"""Queries for a level's `values`, each with a function that returns whether a document's body matches it."""
SOFTSIGN_OFFSETS_AND_SCALES = [(-80, 50), (-30, 30), (0, 30), (30, 30), (80, 50)]
NEUTRAL_RELATEDNESS = 0.004
"""A term at or below this relatedness is not clearly overrepresented in the foreground."""


class TreeNode(NamedTuple):
    term: str
    relatedness: float
    document_count: int
    children: list[TreeNode]


def compute_reference_relatedness(foreground_count, foreground_size, background_count, background_size):
    """Evaluate Solr's formula for one term, with exact arithmetic after the z-score."""
    probability = background_count / background_size
    standard_deviation = math.sqrt(foreground_size * probability * (1 - probability)) or 1e-10
    z_score = (foreground_count - foreground_size * probability) / standard_deviation
    total = Fraction(0)
    for offset, scale in SOFTSIGN_OFFSETS_AND_SCALES:
        shifted_z_score = Fraction(z_score + offset)
        total += shifted_z_score / (scale + abs(shifted_z_score))
    mean = total / len(SOFTSIGN_OFFSETS_AND_SCALES)
    return math.floor(mean * 10**5 + Fraction(1, 2)) / 10**5


def get_terms(document, field):
    if field == "tags":
        return document.fields["tags"]
    texts = {"title": document.title, "body": document.body, "text": f"{document.title} {document.body}"}
    return texts[field].split()


def select_matches(documents, level, term):
    if level.values is not None:
        return [document for document in documents if BODY_PREDICATES[term](document.body)]
    return [document for document in documents if term in get_terms(document, level.field)]


def build_reference_tree(levels, domain, foreground, background):
    """Traverse `levels` by counting in the document lists `domain`, `foreground` and `background`."""
    if not levels:
        return []
    level, *deeper_levels = levels
    nodes = []
    sort_keys = {}
    for term in level.values or INGREDIENTS + TAGS:
        domain_matches = select_matches(domain, level, term)
        if level.values is None and len(domain_matches) < level.min_occurrences:
            continue
        foreground_matches = select_matches(foreground, level, term)
        background_count = len(select_matches(background, level, term))
        relatedness = 0.0
        if domain_matches:
            relatedness = compute_reference_relatedness(
                len(foreground_matches), len(foreground), background_count, len(background)
            )
        children = build_reference_tree(deeper_levels, domain_matches, foreground_matches, background)
        nodes.append(TreeNode(term, relatedness, len(domain_matches), children))
        sort_keys[term] = (-relatedness, -len(foreground_matches), -background_count, term)
    nodes.sort(key=lambda node: sort_keys[node.term])
    return nodes[: level.limit] if level.values is None else nodes


def convert_to_tree(traversals):
    if not traversals:
        return []
    (traversal,) = traversals
    return [
        TreeNode(term, scores.relatedness, scores.count, convert_to_tree(scores.traversals))
        for term, scores in traversal.values.items()
    ]


def prune_neutral_leaves(tree, depth):
    if depth == 1:
        return [node for node in tree if node.relatedness > NEUTRAL_RELATEDNESS]
    return [node._replace(children=prune_neutral_leaves(node.children, depth - 1)) for node in tree]


def generate_text(rng, max_words):
    weights = range(1, len(INGREDIENTS) + 1)
    return " ".join(rng.choices(INGREDIENTS, weights, k=rng.randint(0, max_words)))


def generate_documents(rng):
    """Return 40 documents with ids below 60, so that a later call replaces some of them."""
    documents = []
    for serial in rng.sample(range(60), 40):
        title = generate_text(rng, max_words=2)
        body = generate_text(rng, max_words=6)
        tags = rng.sample(TAGS, rng.randrange(3))
        documents.append(Document(str(serial), title, body, {"tags": tags, "serial": serial}))
    return documents


def generate_discovery_level(rng, field):
    return {"field": field, "limit": rng.randint(1, 4), "min_occurrences": rng.randint(1, 3)}


def generate_levels(rng):
    """Return two or three levels, of which the last discovers its terms."""
    explicit_level = {"field": "body", "values": rng.sample(list(BODY_PREDICATES), 3)}
    tag_level = generate_discovery_level(rng, "tags")
    levels = rng.sample([explicit_level, tag_level], rng.randint(1, 2))
    levels.append(generate_discovery_level(rng, rng.choice(["title", "body", "text", "tags"])))
    return levels


def generate_request_and_expected_tree(rng, documents):
    parameters = {"levels": generate_levels(rng)}
    min_serial = rng.choice([0, 20])
    if min_serial > 0:
        parameters["filters"] = {"serial": {"gte": min_serial}}
    domain = [document for document in documents if document.fields["serial"] >= min_serial]
    foreground = domain
    background = domain
    if rng.random() < 0.4:
        parameters["foreground"] = {"filters": {"tags": "food"}}
        foreground = [document for document in domain if "food" in get_terms(document, "tags")]
        parameters["background"] = "-yeast"
        background = [document for document in domain if "yeast" not in get_terms(document, "text")]
    request = TraverseRequest(**parameters)
    return request, build_reference_tree(request.levels, domain, foreground, background)


def test_traverse_graph_equals_brute_force_counting_after_updates_and_deletes(index):
    rng = random.Random(0)
    documents_by_id = {}
    for _ in range(3):
        documents_by_id |= {document.id: document for document in generate_documents(rng)}
        index.upsert(list(documents_by_id.values()))
        deleted_id = rng.choice(list(documents_by_id))
        del documents_by_id[deleted_id]
        index.delete(deleted_id)

        for _ in range(6):
            request, expected = generate_request_and_expected_tree(rng, documents_by_id.values())
            counter = index.get_term_counter()
            actual = convert_to_tree(traverse_graph(counter, request).graph)
            # A server discovers only overrepresented words, and selects them by counts that lag behind deletes.
            if isinstance(counter, ServerTermCounter) and request.levels[-1].field != "tags":
                actual = prune_neutral_leaves(actual, len(request.levels))
                expected = prune_neutral_leaves(expected, len(request.levels))
            assert actual == expected, request
