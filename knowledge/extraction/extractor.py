"""Parses documents with spaCy, and applies the relation rules and the Hearst patterns to each sentence.

spaCy is an optional dependency, so it is imported only when a `FactExtractor` is used.
"""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import TYPE_CHECKING

from trailrank.core.errors import InputError
from trailrank.core.records import Document, Extraction, Statement, Triple

if TYPE_CHECKING:
    from spacy.tokens import Doc

RULES_VERSION = 1
"""Part of every digest. Increment it after changing a rule, so that the next extraction processes every document."""
MAX_TEXT_LENGTH = 100_000
MAX_STORED_SENTENCE_LENGTH = 300
PARSER_BATCH_SIZE = 32


def compute_extraction_digest(document: Document, model_name: str) -> str:
    """Return a hash that changes whenever the facts of `document` must be extracted again."""
    return blake2b(f"{RULES_VERSION} {model_name} {document.text}".encode(), digest_size=8).hexdigest()


class FactExtractor:
    """Extracts facts with the spaCy model `model_name`, which is a package name or a directory."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        try:
            import spacy
        except ImportError:
            raise InputError("Extraction needs spaCy; install trailrank[facts].") from None
        try:
            self._pipeline = spacy.load(model_name, exclude=["ner"])
        except OSError:
            raise InputError(
                f"spaCy's model {model_name} is not installed; run `python -m spacy download en_core_web_sm`,"
                " or set TRAILRANK_SPACY_MODEL to the model's directory."
            ) from None

    def extract(self, documents: Iterable[Document]) -> Iterator[Extraction]:
        """Yield one `Extraction` for each of `documents`, in order."""
        inputs = ((_build_parser_input(document), document) for document in documents)
        for parsed_text, document in self._pipeline.pipe(inputs, as_tuples=True, batch_size=PARSER_BATCH_SIZE):
            digest = compute_extraction_digest(document, self._model_name)
            yield Extraction(document.id, document.title, digest, _extract_statements(parsed_text))


def _build_parser_input(document: Document) -> str:
    """Return the title as a sentence of its own, followed by the body, with whitespace collapsed."""
    title = document.title.strip()
    if title and not title.endswith((".", "?", "!")):
        title += "."
    text = f"{title} {document.body}"[:MAX_TEXT_LENGTH]
    return " ".join(text.split())


def _extract_statements(parsed_text: Doc) -> list[Statement]:
    """Return each distinct triple of `parsed_text`, with the last sentence that states it."""
    from trailrank.knowledge.extraction.hearst import extract_hyponyms
    from trailrank.knowledge.extraction.relations import extract_relations

    sentence_by_triple: dict[Triple, str] = {}
    previous_sentence = None
    for sentence in parsed_text.sents:
        for triple in (*extract_relations(sentence, previous_sentence), *extract_hyponyms(sentence)):
            sentence_by_triple[triple] = sentence.text[:MAX_STORED_SENTENCE_LENGTH]
        previous_sentence = sentence
    return [Statement(triple, sentence_text) for triple, sentence_text in sentence_by_triple.items()]
