"""Trims, validates and formats the noun phrases that become the subjects and objects of facts."""

from collections.abc import Iterable
from itertools import dropwhile

from spacy.tokens import Token

NounPhrase = list[Token]
"""Consecutive tokens, of which the last is the head noun. An empty list means that there is no phrase."""

NOUN_POS_TAGS = ("NOUN", "PROPN")
MAX_TERM_WORDS = 4

# fmt: off
VAGUE_NOUNS = frozenset({
    "thing", "stuff", "something", "anything", "everything", "nothing", "one", "other", "kind", "type", "sort", "way",
    "lot", "bit", "couple", "example", "case", "time", "part", "piece", "item", "question", "answer", "idea", "result",
    "problem", "issue", "reason", "amount", "number", "variety", "rest", "sense", "etc", "e.g.", "eg", "i.e.", "ie",
})
_VAGUE_ADJECTIVES = frozenset({
    "other", "such", "many", "most", "more", "some", "several", "various", "certain", "different", "few", "same", "own",
    "similar", "specific", "particular", "typical", "usual", "common", "normal", "regular", "standard", "popular",
    "only", "much", "numerous", "multiple", "additional", "possible", "main", "first", "last", "next",
})
# fmt: on
_VAGUE_POS_TAGS = ("DET", "PRON", "NUM", "PUNCT", "ADV")

_LEMMA_OVERRIDES = {"leaves": "leaf", "cookies": "cookie", "halves": "half"}
"""The singular forms of plurals that spaCy lemmatizes incorrectly."""


def strip_vague_modifiers(tokens: Iterable[Token]) -> NounPhrase:
    """Return `tokens` without leading determiners, numbers, adverbs and adjectives such as "various"."""
    return list(dropwhile(_is_vague_modifier, tokens))


def is_valid_term(phrase: NounPhrase) -> bool:
    """Return whether `phrase` is short, alphabetic and specific enough to be a term of the knowledge graph."""
    words = [token for token in phrase if token.text != "-"]
    return (
        0 < len(words) <= MAX_TERM_WORDS
        and format_singular(phrase).lower() not in VAGUE_NOUNS
        and all(word.is_alpha for word in words)
        and len(phrase[-1].text) > 1
    )


def is_plural(token: Token) -> bool:
    return token.tag_ in ("NNS", "NNPS")


def format_verbatim(phrase: NounPhrase) -> str:
    return "".join(token.text_with_ws for token in phrase).strip()


def format_singular(phrase: NounPhrase) -> str:
    """Return the text of `phrase` in the singular. An adjective that starts a sentence is lowercased."""
    *modifiers, head = phrase
    parts = []
    for token in modifiers:
        is_initial_adjective = token.tag_ == "JJ" and token.is_sent_start
        parts.append(token.text_with_ws.lower() if is_initial_adjective else token.text_with_ws)
    if head.tag_ == "NNS":
        parts.append(_LEMMA_OVERRIDES.get(head.lower_, head.lemma_))
    else:
        parts.append(head.text)
    return "".join(parts)


def _is_vague_modifier(token: Token) -> bool:
    return token.lower_ in _VAGUE_ADJECTIVES or token.pos_ in _VAGUE_POS_TAGS
