"""Character-level similarity of a query and a title, which holds when either joins or abbreviates its words."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import distance, process

from trailrank.core.text import split_words
from trailrank.models.features.candidate_list import FeatureColumns

MAX_COMPARED_CHARACTERS = 120
MAX_CACHED_TEXTS = 1 << 17

# A word is common if it occurs in at least this fraction, and at least this number, of the catalog's titles.
COMMON_WORD_MIN_FRACTION = 0.03
COMMON_WORD_MIN_COUNT = 100


class NormalizedText(NamedTuple):
    words: list[str]
    """The words that are not common, or all of them if every one is."""
    letters: str
    """`words`, joined without spaces."""
    all_letters: str
    """Every word, joined without spaces."""


def find_common_words(titles: Collection[str]) -> list[str]:
    """Return the words that occur in too many of `titles` to tell them apart."""
    counts = Counter(word for title in titles for word in set(split_words(title[:MAX_COMPARED_CHARACTERS])))
    min_count = max(COMMON_WORD_MIN_FRACTION * len(titles), COMMON_WORD_MIN_COUNT)
    return sorted(word for word, count in counts.items() if count >= min_count)


class StringSimilarity:
    def __init__(self, common_words: Iterable[str]) -> None:
        self._common_words = frozenset(common_words)
        self.normalize = lru_cache(maxsize=MAX_CACHED_TEXTS)(self._normalize)

    def compute_similarities(self, query: str, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return each text's normalized insertion-deletion similarity to `query`, from 0 to 1."""
        letters = [self.normalize(text).letters for text in texts]
        return _compare(distance.Indel.normalized_similarity, self.normalize(query).letters, letters)

    def compute_features(self, query_text: str, title_texts: Sequence[str]) -> FeatureColumns:
        query = self.normalize(query_text)
        titles = [self.normalize(text) for text in title_texts]
        title_letters = [title.letters for title in titles]
        query_length = max(len(query.letters), 1)
        title_lengths = np.array([max(len(letters), 1) for letters in title_letters])

        padded_query = f"^{query.letters}$"
        trigrams = list(dict.fromkeys(padded_query[start : start + 3] for start in range(len(padded_query) - 2)))
        shared_trigrams = match_substrings([f"^{letters}$" for letters in title_letters], trigrams).sum(axis=1)
        word_matches = match_substrings(title_letters, query.words)
        matched_lengths = word_matches @ np.array([len(word) for word in query.words])
        subsequence_lengths = _compare(distance.LCSseq.similarity, query.letters, title_letters)
        initials = "".join(word[0] for word in query.words)
        longest_word_lengths = [
            max([len(word) for word in title.words if word in query.letters], default=0) for title in titles
        ]
        return {
            "query_word_count": np.log1p(len(query.words)),
            "query_length": np.log(query_length),
            "query_common_word_length": np.log1p(len(query.all_letters) - len(query.letters)),
            "title_word_count": np.log1p([len(title.words) for title in titles]),
            "title_length": np.log(title_lengths),
            "title_common_word_length": np.log1p([len(title.all_letters) - len(title.letters) for title in titles]),
            "trigram_jaccard": shared_trigrams / (query_length + title_lengths - shared_trigrams).clip(1),
            "query_trigram_coverage": shared_trigrams / query_length,
            "title_trigram_coverage": shared_trigrams / title_lengths,
            "string_similarity": 2 * subsequence_lengths / (query_length + title_lengths),
            "full_string_similarity": _compare(
                distance.Indel.normalized_similarity, query.all_letters, [title.all_letters for title in titles]
            ),
            "title_subsequence_coverage": subsequence_lengths / title_lengths,
            "common_prefix_length": np.log1p(_compare(distance.Prefix.similarity, query.letters, title_letters)),
            "common_suffix_length": np.log1p(_compare(distance.Postfix.similarity, query.letters, title_letters)),
            "initials_prefix_length": np.log1p(_compare(distance.Prefix.similarity, initials, title_letters)),
            "query_word_coverage": matched_lengths / query_length,
            "title_word_coverage": matched_lengths / title_lengths,
            "first_word_match": word_matches[:, :1].sum(axis=1),
            "longest_title_word_in_query": np.log1p(longest_word_lengths),
        }

    def _normalize(self, text: str) -> NormalizedText:
        all_words = split_words(text[:MAX_COMPARED_CHARACTERS])
        words = [word for word in all_words if word not in self._common_words] or all_words
        return NormalizedText(words, "".join(words), "".join(all_words))


def match_substrings(texts: Sequence[str], substrings: Sequence[str]) -> NDArray[np.bool_]:
    """Return a [texts, substrings] matrix of whether each text contains each substring."""
    matches = [substring in text for text in texts for substring in substrings]
    return np.array(matches, dtype=bool).reshape(len(texts), len(substrings))


def _compare(metric: Any, query: str, texts: Sequence[str]) -> NDArray[np.float32]:
    return process.cdist([query], texts, scorer=metric, dtype=np.float32)[0]
