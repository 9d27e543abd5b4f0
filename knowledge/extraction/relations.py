"""Extracts subject-relation-object triples from a dependency parse.

Questions, negations and conditional clauses assert nothing, and are skipped. In spaCy's tokens, `dep_` is a ClearNLP
dependency label, `tag_` is a Penn Treebank tag, and `pos_` is a Universal Dependencies part of speech.
"""

from collections.abc import Iterator
from typing import NamedTuple

from spacy.tokens import Span, Token

from trailrank.core.records import Triple
from trailrank.knowledge.extraction.noun_phrases import (
    NOUN_POS_TAGS,
    format_verbatim,
    is_plural,
    is_valid_term,
    strip_vague_modifiers,
)

CANONICAL_RELATIONS = {
    "comprise": "contain",
    "consist of": "contain",
    "include": "contain",
    "require": "need",
    "call for": "need",
    "utilize": "use",
    "utilise": "use",
    "purchase": "buy",
    "create": "make",
    "produce": "make",
    "construct": "build",
    "hire": "employ",
    "lead to": "cause",
    "result in": "cause",
}
MAX_NUMBERS_PER_SENTENCE = 2
"""A sentence with more numbers is usually a table or a list of ingredients, and is skipped."""

_SUBJECT_LABELS = ("nsubj", "nsubjpass")
_PERSONAL_PRONOUNS = ("it", "he", "she", "they")
_RELATIVE_PRONOUNS = ("that", "which", "who")
_NON_ASSERTIVE_WORDS = ("if", "whether", "unless", "would", "could", "might", "should", "n't", "not", "never", "to")
_UNINFORMATIVE_VERBS = ("be", "do", "get", "go", "seem", "say", "look", "mean", "feel")


class _VerbObject(NamedTuple):
    """The head noun of one of a verb's objects, and the relation that links the subject to it."""

    relation: str
    noun: Token


def extract_relations(sentence: Span, previous_sentence: Span | None) -> Iterator[Triple]:
    """Yield the triples that `sentence` asserts. A pronoun may refer to the subject of `previous_sentence`."""
    number_tokens = [token for token in sentence if token.like_num]
    if _is_question(sentence) or len(number_tokens) > MAX_NUMBERS_PER_SENTENCE:
        return
    context_tokens = [*(previous_sentence or ()), *sentence]
    for verb in sentence:
        if verb.pos_ != "VERB" or verb.lemma_ in _UNINFORMATIVE_VERBS or not _is_asserted(verb):
            continue
        for subject in _find_subjects(verb, context_tokens):
            if _has_agreement(subject, verb):
                yield from _build_triples(subject, verb)


def _build_triples(subject: Token, verb: Token) -> Iterator[Triple]:
    subject_term = _format_term(subject)
    for relation, noun in _find_objects(verb):
        object_term = _format_term(noun)
        if not subject_term or not object_term or subject_term.lower() == object_term.lower():
            continue
        canonical_relation = CANONICAL_RELATIONS.get(relation, relation)
        if noun.head.dep_ == "agent":
            # In "the violin was built by a carpenter", the agent is the logical subject.
            yield Triple(object_term, canonical_relation, subject_term)
        else:
            yield Triple(subject_term, canonical_relation, object_term)


def _find_children(token: Token, *dependency_labels: str) -> list[Token]:
    return [child for child in token.children if child.dep_ in dependency_labels]


def _is_question(sentence: Span) -> bool:
    return sentence.text.rstrip().endswith("?") or sentence[0].tag_ in ("WRB", "WP")


def _is_asserted(verb: Token) -> bool:
    """Return whether `verb`, and any verb that it is conjoined to, is neither negated nor hypothetical."""
    if any(child.lower_ in _NON_ASSERTIVE_WORDS for child in _find_children(verb, "mark", "aux", "neg")):
        return False
    return verb.dep_ != "conj" or _is_asserted(verb.head)


def _has_agreement(subject: Token, verb: Token) -> bool:
    """Return whether the form of `verb` fits `subject`.

    If it does not, the parser has usually mistaken a heading or an imperative for a declarative sentence.
    """
    if verb.tag_ == "VBZ" or _find_children(verb, "aux", "auxpass"):
        return True
    if verb.tag_ == "VBD":
        return subject.pos_ == "PROPN" or bool(_find_children(subject, "det", "poss"))
    is_plural_subject = is_plural(subject) or subject.text.endswith("s") or bool(subject.conjuncts)
    return verb.tag_ in ("VBP", "VB") and is_plural_subject


def _find_subjects(verb: Token, context_tokens: list[Token]) -> list[Token]:
    """Return the head of each subject of `verb`, with personal pronouns resolved in `context_tokens`."""
    subjects = _find_children(verb, *_SUBJECT_LABELS)
    if not subjects:
        has_shared_subject = verb.dep_ == "conj" and verb.tag_ == verb.head.tag_
        return _find_subjects(verb.head, context_tokens) if has_shared_subject else []
    subject = subjects[0]
    if subject.lower_ in _RELATIVE_PRONOUNS and verb.dep_ == "relcl":
        return [verb.head]
    if subject.lower_ in _PERSONAL_PRONOUNS:
        return _resolve_pronoun(subject, context_tokens)
    return [subject, *subject.conjuncts]


def _resolve_pronoun(pronoun: Token, context_tokens: list[Token]) -> list[Token]:
    """Return the subjects of the last main clause before `pronoun`, if they agree with it in number.

    No other antecedent is considered, because it would too often be wrong.
    """
    earlier_subjects = [token for token in context_tokens if token.i < pronoun.i and token.dep_ in _SUBJECT_LABELS]
    is_plural_pronoun = pronoun.lower_ == "they"
    for subject in reversed(earlier_subjects):
        if subject.head.dep_ == "ROOT" and subject.lower_ != pronoun.lower_:
            is_plural_subject = is_plural(subject) or bool(subject.conjuncts)
            return [subject, *subject.conjuncts] if is_plural_subject == is_plural_pronoun else []
    return []


def _find_objects(verb: Token) -> Iterator[_VerbObject]:
    """Yield the direct objects of `verb` or, if it has none, its prepositional objects and passive agents."""
    particles = [child.lower_ for child in _find_children(verb, "prt")]
    relation = " ".join([verb.lemma_.lower(), *particles])
    verb_objects = [_VerbObject(relation, noun) for noun in _find_children(verb, "dobj")]
    if not verb_objects:
        verb_objects = _find_prepositional_objects(verb, relation, len(particles))
    for verb_object in verb_objects:
        yield verb_object
        for conjunct in verb_object.noun.conjuncts:
            yield _VerbObject(verb_object.relation, conjunct)


def _find_prepositional_objects(verb: Token, active_relation: str, particle_count: int) -> list[_VerbObject]:
    """Return the passive agents of `verb`, and the objects of a preposition that directly follows its particles.

    The preposition becomes part of the relation, in which a passive verb keeps its form: "depend on", "made from".
    """
    verb_text = verb.lower_ if _find_children(verb, "auxpass") else active_relation
    verb_objects: list[_VerbObject] = []
    for child in verb.rights:
        if child.dep_ == "agent":
            relation = active_relation
        elif child.dep_ == "prep" and child.i == verb.i + particle_count + 1:
            relation = f"{verb_text} {child.lower_}"
        else:
            continue
        verb_objects.extend(_VerbObject(relation, noun) for noun in _find_children(child, "pobj"))
    return verb_objects


def _format_term(noun: Token) -> str | None:
    """Return the text of `noun` with the modifiers before it.

    The result is `None` for a pronoun, a negation such as "no salt", or a measure such as "a cup of flour".
    """
    if noun.pos_ not in NOUN_POS_TAGS or any(child.lower_ in ("no", "of") for child in noun.children):
        return None
    modifier_indices = {
        token.i for token in noun.subtree if token.dep_ in ("compound", "amod", "nmod") or token.tag_ == "HYPH"
    }
    start = noun.i
    while start - 1 in modifier_indices:
        start -= 1
    phrase = strip_vague_modifiers(noun.doc[start : noun.i + 1])
    return format_verbatim(phrase) if is_valid_term(phrase) else None
