"""Text normalization and tokenization, shared by the graph, the index and the ranking features."""

import re
import unicodedata

_CJK_RANGES = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
"""Chinese, Japanese and Korean characters, which are tokenized without relying on spaces."""
_INDIC_AND_THAI_RANGES = "\u0900-\u0963\u0966-\u0e4e"
"""These include vowel signs, which belong to a word although regular expressions treat them as non-word characters."""

_SEGMENT_PATTERN = re.compile(rf"([{_CJK_RANGES}]+)|((?:[^\W_{_CJK_RANGES}]|[{_INDIC_AND_THAI_RANGES}])+)")
_ASCII_WORD_PATTERN = re.compile("[a-z0-9]+")
_COMBINING_ACCENT_PATTERN = re.compile("[\u0300-\u036f]")
_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x1f\x7f]")

_SUFFIX_REPLACEMENTS = (("", "s"), ("s", ""), ("", "es"), ("es", ""), ("y", "ies"), ("ies", "y"))
"""The suffix changes between an English singular and its plural, in both directions."""
_MIN_INFLECTED_LENGTH = 3


def normalize_text(text: str) -> str:
    """Return `text` in NFKC form, case-folded, with each run of whitespace or control characters as one space.

    Two queries are the same query if their normalized forms are equal.
    """
    folded_text = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(_CONTROL_CHARACTER_PATTERN.sub(" ", folded_text).split())


def split_words(text: str) -> list[str]:
    """Return the words of `text`, case-folded and without accents. A run of CJK characters gives its 1- and 2-grams."""
    if text.isascii():
        return _ASCII_WORD_PATTERN.findall(text.lower())
    words: list[str] = []
    for cjk_run, word in _split_segments(text):
        if word:
            words.append(word)
        else:
            words.extend(cjk_run)
            words.extend(_list_ngrams(cjk_run, 2))
    return words


def list_inflections(term: str) -> list[str]:
    """Return `term` and its possible English singulars and plurals. Those that are not real words match nothing."""
    inflections = [term]
    if len(term) >= _MIN_INFLECTED_LENGTH:
        for old_suffix, new_suffix in _SUFFIX_REPLACEMENTS:
            if term.endswith(old_suffix):
                inflections.append(term.removesuffix(old_suffix) + new_suffix)
    return inflections


def is_unspaced(text: str) -> bool:
    """Return whether `text` contains a CJK character."""
    return not text.isascii() and any(cjk_run for cjk_run, _ in _split_segments(text))


def extract_trigrams(text: str) -> list[str]:
    """Return the character trigrams of `text`, omitting CJK characters.

    Trigrams span word boundaries, so that "bank of america" matches "bankofamerica". Each word adds a trigram for its
    start and one for its end, such as "^ba" and "nk$".
    """
    words = [word for _, word in _split_segments(text) if word]
    trigrams = _list_ngrams("".join(words), 3)
    for word in words:
        trigrams += (f"^{word[:2]}", f"{word[-2:]}$")
    return trigrams


def _list_ngrams(text: str, length: int) -> list[str]:
    return [text[start : start + length] for start in range(len(text) - length + 1)]


def _split_segments(text: str) -> list[tuple[str, str]]:
    """Fold the case and accents of `text`, and split it into pairs `(cjk_run, word)` in which one item is empty."""
    if not text.isascii():
        decomposed_text = unicodedata.normalize("NFKD", text)
        text = unicodedata.normalize("NFC", _COMBINING_ACCENT_PATTERN.sub("", decomposed_text))
    return _SEGMENT_PATTERN.findall(text.casefold())
