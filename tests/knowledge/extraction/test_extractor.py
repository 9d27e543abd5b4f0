"""Tests of fact extraction with spaCy's small English model."""

import pytest

from trailrank.core.records import Document
from trailrank.knowledge.extraction.extractor import FactExtractor


@pytest.fixture(scope="module")
def extractor(spacy_model):
    return FactExtractor(spacy_model)


def extract_triples(extractor, text):
    (extraction,) = extractor.extract([Document(id="", title="", body=text)])
    return [statement.triple for statement in extraction.statements]


def test_extractor_resolves_personal_pronoun_to_previous_subject(extractor):
    triples = extract_triples(extractor, "Bakers use flour. They also sell bread.")

    assert triples == [("Bakers", "use", "flour"), ("Bakers", "sell", "bread")]


def test_extractor_resolves_relative_pronoun(extractor):
    assert extract_triples(extractor, "I like teachers who read novels.") == [("teachers", "read", "novels")]


def test_extractor_gives_each_conjoined_object_the_canonical_relation(extractor):
    triples = extract_triples(extractor, "The stew includes beans and onions.")

    assert triples == [("stew", "contain", "beans"), ("stew", "contain", "onions")]


def test_extractor_makes_passive_agent_the_subject(extractor):
    assert extract_triples(extractor, "The violin was built by a carpenter.") == [("carpenter", "build", "violin")]


def test_extractor_skips_negations_questions_and_conditions(extractor):
    assert extract_triples(extractor, "Cats do not eat grass. Do dogs eat grass? If cows eat meat, call me.") == []


@pytest.mark.parametrize(
    ("text", "hyponyms", "hypernym"),
    [
        ("I grow soft fruits such as plums, figs and cherries.", ["plum", "fig", "cherry"], "soft fruit"),
        ("I sell hammers, saws and other tools.", ["hammer", "saw"], "tool"),
        ("I admire such painters as Monet and Turner.", ["Monet", "Turner"], "painter"),
    ],
)
def test_extractor_finds_hyponyms_in_hearst_patterns(extractor, text, hyponyms, hypernym):
    assert extract_triples(extractor, text) == [(hyponym, "is_a", hypernym) for hyponym in hyponyms]


def test_extractor_skips_vague_hypernym(extractor):
    assert extract_triples(extractor, "I keep things like buttons.") == []
