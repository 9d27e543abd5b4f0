"""Extracts is-a facts with the patterns of Hearst (COLING 1992): "fruits such as apples", "apples and other fruits".

In both examples "fruit" is the hypernym and "apple" is a hyponym. Lists of hyponyms are scanned token by token, because
a small dependency parser often attaches their items incorrectly.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from spacy.tokens import Span, Token

from trailrank.core.records import IS_A, Triple
from trailrank.knowledge.extraction.noun_phrases import (
    NOUN_POS_TAGS,
    VAGUE_NOUNS,
    NounPhrase,
    format_singular,
    is_plural,
    is_valid_term,
    strip_vague_modifiers,
)

MAX_HYPERNYM_TOKENS = 3
MAX_CUE_TOKENS = 5

# The cue patterns match lowercase tokens, each followed by one space.
_HYPERNYM_FIRST_CUE = re.compile(
    r"(?:[,(] )?(?P<cue>such as|including|include|especially|particularly|notably|like|e\.g\.|for example|for instance)"
    r" (?:[,:] )?"
)
_HYPERNYM_LAST_CUE = re.compile(r"(?:, )?(?:and|or) (?:any |some |many )?other ")

_ADJUNCT_PREPOSITIONS = ("in", "on", "at", "from", "into", "with", "for", "after")
"""After the object of one of these, the examples often belong to an earlier noun: "foods in pots, such as rice"."""
_COMPARISON_VERBS = ("look", "taste", "smell", "feel", "sound", "seem", "make", "treat", "cook", "get", "keep")
"""With these verbs, "like" introduces a comparison instead of examples."""
# fmt: off
_VAGUE_HYPERNYMS = VAGUE_NOUNS | {
    "area", "aspect", "candidate", "element", "form", "good", "option", "alternative", "difference", "portion",
    "purpose", "tip", "use", "variant",
}
# fmt: on
_CONJUNCTIONS = ("and", "or", "/", "&")
_INDEFINITE_ARTICLES = ("a", "an")


class _PatternMatch(NamedTuple):
    hypernym: NounPhrase
    hyponyms: list[NounPhrase]


def extract_hyponyms(sentence: Span) -> Iterator[Triple]:
    """Yield an is-a triple, with both terms in the singular, for each hyponym that `sentence` lists."""
    tokens = list(sentence)
    for cue_start in range(1, len(tokens)):
        pattern_match = _match_pattern(tokens, cue_start)
        if pattern_match is None:
            continue
        hypernym = _trim_hypernym(pattern_match.hypernym)
        if not _is_valid_hypernym(hypernym):
            continue
        hypernym_text = format_singular(hypernym)
        for phrase in pattern_match.hyponyms:
            hyponym = strip_vague_modifiers(phrase)
            if _is_valid_hyponym(hyponym) and format_singular(hyponym).lower() != hypernym_text.lower():
                yield Triple(format_singular(hyponym), IS_A, hypernym_text)


def _match_pattern(tokens: list[Token], cue_start: int) -> _PatternMatch | None:
    """Return the phrases of the pattern whose cue starts at index `cue_start`, or `None` if no pattern applies."""
    lookahead = "".join(f"{token.lower_} " for token in tokens[cue_start : cue_start + MAX_CUE_TOKENS])

    # "fruits such as apples"
    cue_match = _HYPERNYM_FIRST_CUE.match(lookahead)
    if cue_match:
        hypernym = _scan_phrase_backward(tokens, cue_start)
        hyponyms = _scan_list_forward(tokens, cue_start + _count_cue_tokens(cue_match))
        is_match = _is_example_list(hypernym, cue_match["cue"], len(hyponyms))
        return _PatternMatch(hypernym, hyponyms) if is_match else None

    # "apples and other fruits". After a comma, the cue has already matched at the previous index.
    cue_match = _HYPERNYM_LAST_CUE.match(lookahead)
    if cue_match and tokens[cue_start - 1].text != ",":
        hypernym = _scan_phrase_forward(tokens, cue_start + _count_cue_tokens(cue_match))
        is_match = hypernym and is_plural(hypernym[-1]) and not _is_incomplete(tokens, hypernym)
        return _PatternMatch(hypernym, _scan_list_backward(tokens, cue_start)) if is_match else None

    # "such fruits as apples"
    if tokens[cue_start].lower_ == "as":
        hypernym = _scan_phrase_backward(tokens, cue_start)
        if hypernym and hypernym[0].lower_ == "such" and is_plural(hypernym[-1]):
            return _PatternMatch(hypernym, _scan_list_forward(tokens, cue_start + 1))
    return None


def _count_cue_tokens(cue_match: re.Match[str]) -> int:
    return cue_match.group().count(" ")


def _is_example_list(hypernym: NounPhrase, cue: str, hyponym_count: int) -> bool:
    """Return whether `cue` introduces examples of `hypernym`.

    Every cue except "such as" has other uses too, so it requires a plural hypernym and at least two hyponyms.
    """
    if not hypernym:
        return False
    noun = hypernym[-1]
    if noun.head.lower_ in _ADJUNCT_PREPOSITIONS:
        return False
    is_inflected_plural = is_plural(noun) and noun.lower_ != noun.lemma_.lower()
    if cue == "such as":
        return is_inflected_plural or any(child.lower_ in _INDEFINITE_ARTICLES for child in noun.children)
    if cue == "like" and (noun.lemma_ in _COMPARISON_VERBS or noun.head.lemma_ in _COMPARISON_VERBS):
        return False
    return is_inflected_plural and hyponym_count > 1


def _trim_hypernym(phrase: NounPhrase) -> NounPhrase:
    """Remove leading verbs and vague modifiers: in "cooking meats such as pork", the hypernym is "meats"."""
    start = 0
    for index, token in enumerate(phrase[:-1]):
        if token.pos_ == "VERB" or token.lower_.endswith("ing"):
            start = index + 1
    return strip_vague_modifiers(phrase[start:])


def _is_valid_hypernym(phrase: NounPhrase) -> bool:
    return (
        is_valid_term(phrase)
        and len(phrase) <= MAX_HYPERNYM_TOKENS
        and phrase[-1].lemma_.lower() not in _VAGUE_HYPERNYMS
    )


def _is_valid_hyponym(phrase: NounPhrase) -> bool:
    if not is_valid_term(phrase) or phrase[-1].lower_ in ("stuff", "things"):
        return False
    is_gerund_phrase = len(phrase) > 1 and phrase[0].tag_ == "VBG"
    # A capitalized word after a lowercase noun starts a sentence whose boundary the parser missed.
    has_sentence_boundary = any(
        left.is_lower and left.pos_ == "NOUN" and right.is_title for left, right in pairwise(phrase)
    )
    return not is_gerund_phrase and not has_sentence_boundary


def _scan_list_forward(tokens: list[Token], start: int) -> list[NounPhrase]:
    """Return the items of the list that starts at index `start`, such as "plums, figs and a pear"."""
    items: list[NounPhrase] = []
    index = start
    is_after_conjunction = False
    while True:
        if _get_word(tokens, index) in _INDEFINITE_ARTICLES:
            index += 1
        item = _scan_phrase_forward(tokens, index)
        if not item or item[0].lower_ == "other" or _is_incomplete(tokens, item):
            return items
        items.append(item)
        index += len(item)

        has_comma = _get_word(tokens, index) == ","
        if has_comma:
            index += 1
        has_conjunction = _get_word(tokens, index) in _CONJUNCTIONS
        if has_conjunction:
            index += 1
        # The list ends without a separator, or at a comma after the item that a conjunction introduced.
        if not (has_comma or has_conjunction) or (is_after_conjunction and has_comma):
            return items
        is_after_conjunction = has_conjunction


def _scan_list_backward(tokens: list[Token], end: int) -> list[NounPhrase]:
    """Return the items of the comma-separated list that ends before index `end`."""
    items: list[NounPhrase] = []
    while item := _scan_phrase_backward(tokens, end):
        items.insert(0, item)
        end -= len(item) + 1
        if _get_word(tokens, end) != ",":
            break
    return items


def _scan_phrase_forward(tokens: list[Token], start: int) -> NounPhrase:
    """Return the noun phrase that starts at index `start`, or an empty list."""
    phrase: NounPhrase = []
    is_after_noun = False
    for token in tokens[start:]:
        if not _is_phrase_token(token, is_after_noun):
            break
        phrase.append(token)
        is_after_noun = token.pos_ in NOUN_POS_TAGS
    return phrase if is_after_noun else []


def _scan_phrase_backward(tokens: list[Token], end: int) -> NounPhrase:
    """Return the noun phrase that ends before index `end`, or an empty list."""
    if end < 1 or tokens[end - 1].pos_ not in NOUN_POS_TAGS:
        return []
    start = end - 1
    while start > 0 and _is_phrase_token(tokens[start - 1], is_after_noun=False):
        start -= 1
    return tokens[start:end]


def _is_phrase_token(token: Token, is_after_noun: bool) -> bool:
    """Return whether `token` can be part of a noun phrase. An adjective or a participle cannot follow a noun."""
    if token.pos_ in NOUN_POS_TAGS or token.tag_ == "HYPH":
        return token.lower_ not in ("etc", "etc.")
    if is_after_noun:
        return False
    return token.pos_ == "ADJ" or (token.pos_ == "VERB" and token.dep_ in ("amod", "compound"))


def _is_incomplete(tokens: list[Token], phrase: NounPhrase) -> bool:
    """Return whether `phrase` is only the start of a longer phrase, like "cups" in "cups of tea"."""
    # `Token.i` is an index into the document, whereas `tokens` holds one sentence.
    next_index = phrase[-1].i - tokens[0].i + 1
    if next_index >= len(tokens):
        return False
    next_token = tokens[next_index]
    return next_token.lower_ in ("of", "'s") or next_token.pos_ in ("ADJ", "X")


def _get_word(tokens: list[Token], index: int) -> str:
    """Return the lowercase text of the token at `index`, or an empty string if `index` is out of range."""
    return tokens[index].lower_ if 0 <= index < len(tokens) else ""
