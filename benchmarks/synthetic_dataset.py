"""Generates a catalog and a click log of any size from random words, with the inputs that are hardest to serve.

At scale 1, the catalog has 50,000 documents, and the log has as many searches as the AOL sample.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col
from transformers import AutoTokenizer

from trailrank.core.settings import Settings
from trailrank.core.timestamps import DAY_MS, get_current_time_ms
from trailrank.models.pretrained import load_pretrained

# These three counts are multiplied by the scale.
DOCUMENT_COUNT = 50_000
SESSION_COUNT = 60_000
USER_COUNT = 5000

CATEGORY_COUNT = 200
FIRST_CATEGORY_WORD_INDEX = 1000
"""The category names are consecutive words of the vocabulary, starting after its most frequent ones."""
LONG_TITLE_WORD_COUNT = 60
LONG_BODY_WORD_COUNT = 1500
SHORT_BODY_WORD_COUNT = 20

LOG_DURATION_MS = 90 * DAY_MS
SEARCH_INTERVAL_MS = 40_000
SESSION_END_PROBABILITY = 0.4
SECOND_CLICK_FRACTION = 0.3
"""The fraction of the searches that also have a click on an unrelated document."""
SEARCHES_PER_INCREMENTAL_FILE = 2000

HUB_QUERY = "the best"
"""A query that has clicks on a large part of the catalog."""
HUB_QUERY_FRACTION = 0.03
HEAVY_USER_ID = "heavy"
HEAVY_USER_SESSION_COUNT = 1000
HEAVY_USER_SESSION_LENGTH = 5
LONG_SESSION_ID = "long"
LONG_SESSION_USER_ID = "long-session-user"
LONG_SESSION_LENGTH = 200


@dataclass(frozen=True)
class SyntheticDataset:
    """The CSV files of one dataset. The log is split by time into three files."""

    directory: Path
    scale: float

    @property
    def catalog_file(self) -> Path:
        return self.directory / "catalog.csv"

    @property
    def history_file(self) -> Path:
        """All searches that precede those of `incremental_file`."""
        return self.directory / "history.csv"

    @property
    def incremental_file(self) -> Path:
        """The `SEARCHES_PER_INCREMENTAL_FILE` searches that precede those of `nightly_file`."""
        return self.directory / "incremental.csv"

    @property
    def nightly_file(self) -> Path:
        """The latest `SEARCHES_PER_INCREMENTAL_FILE` searches, in a separate log directory for `trailrank nightly`."""
        return self.directory / "logs" / "latest.csv"

    def write_files(self) -> None:
        generator = _DatasetGenerator(self.scale)
        catalog = generator.generate_catalog()
        log = generator.generate_log(catalog["title"])

        self.nightly_file.parent.mkdir(parents=True, exist_ok=True)
        catalog.write_csv(self.catalog_file)
        chunk_from_end = (col("search_index").max() - col("search_index")) // SEARCHES_PER_INCREMENTAL_FILE
        conditions_by_file = {
            self.history_file: chunk_from_end > 1,
            self.incremental_file: chunk_from_end == 1,
            self.nightly_file: chunk_from_end == 0,
        }
        for path, condition in conditions_by_file.items():
            log.filter(condition).drop("search_index").write_csv(path)


class _DatasetGenerator:
    def __init__(self, scale: float) -> None:
        self._scale = scale
        self._rng = np.random.default_rng(0)
        # The words come from the encoder's vocabulary, so that a text has as many tokens as a real one.
        token_ids = load_pretrained(AutoTokenizer, Settings().encoder).get_vocab()
        words = sorted((word for word in token_ids if word.isalpha()), key=token_ids.get)
        self._english_words = pl.Series([word for word in words if word.isascii() and len(word) > 1])
        self._chinese_characters = pl.Series([word for word in words if "\u4e00" <= word <= "\u9fff"])

    def generate_catalog(self) -> pl.DataFrame:
        """Return the documents. Of every 200, one is long, ten have a Chinese title and twenty have a short body."""
        document_count = round(DOCUMENT_COUNT * self._scale)
        indices = np.arange(document_count)
        is_long = indices % 200 == 199
        is_chinese = indices % 20 == 10
        has_short_body = indices % 10 == 3

        english_lengths = np.where(is_long, LONG_TITLE_WORD_COUNT, self._rng.integers(3, 7, document_count))
        english_titles = self._generate_texts(self._english_words, english_lengths, separator=" ", rank_offset=40)
        chinese_lengths = np.where(is_chinese, self._rng.integers(6, 14, document_count), 0)
        chinese_titles = self._generate_texts(self._chinese_characters, chinese_lengths, separator="", rank_offset=10)
        body_lengths = np.select([is_long, has_short_body], [LONG_BODY_WORD_COUNT, SHORT_BODY_WORD_COUNT], default=0)
        bodies = self._generate_texts(self._english_words, body_lengths, separator=" ", rank_offset=1)
        category_indices = self._sample_zipf(CATEGORY_COUNT, document_count)
        return pl.DataFrame(
            {
                "id": [f"d{index}" for index in range(document_count)],
                "title": chinese_titles.zip_with(pl.Series(is_chinese), english_titles),
                "body": bodies,
                "category": self._english_words[FIRST_CATEGORY_WORD_INDEX + category_indices],
                "price": self._rng.lognormal(mean=3, sigma=1, size=document_count).round(2),
            }
        )

    def generate_log(self, titles: pl.Series) -> pl.DataFrame:
        """Return one row for each click, in time order. The column `search_index` numbers the searches."""
        searches = self._generate_searches(titles).sort("timestamp").with_row_index("search_index")
        second_clicks = searches.sample(fraction=SECOND_CLICK_FRACTION, seed=0)
        second_clicks = second_clicks.with_columns(doc_id=pl.Series(self._sample_zipf(len(titles), len(second_clicks))))
        clicks = pl.concat([searches, second_clicks]).sort("search_index")
        return clicks.with_columns(doc_id=pl.format("d{}", "doc_id"))

    def _generate_searches(self, titles: pl.Series) -> pl.DataFrame:
        """Return one row for each search. Its `doc_id` is the index of the clicked document in `titles`."""
        session_users, session_lengths = self._generate_sessions()
        session_count = len(session_lengths)
        session_indices = np.repeat(np.arange(session_count), session_lengths)
        search_count = len(session_indices)
        first_search_indices = session_lengths.cumsum() - session_lengths
        turn_indices = np.arange(search_count) - first_search_indices[session_indices]

        clicked_indices = self._sample_zipf(len(titles), search_count)
        queries = self._generate_queries(titles[clicked_indices])
        log_end_ms = get_current_time_ms() - DAY_MS
        session_starts_ms = log_end_ms - self._rng.integers(0, LOG_DURATION_MS, session_count)
        is_long_session = pl.Series(session_indices == session_count - 1)
        return pl.select(
            timestamp=pl.Series(session_starts_ms[session_indices] + SEARCH_INTERVAL_MS * turn_indices),
            user_id=session_users[session_indices],
            session_id=pl.when(is_long_session).then(pl.lit(LONG_SESSION_ID)),
            query=queries,
            doc_id=pl.Series(clicked_indices),
        )

    def _generate_sessions(self) -> tuple[pl.Series, NDArray[np.int64]]:
        """Return each session's user id and search count: the regular ones, the heavy user's, and the long one."""
        regular_count = round(SESSION_COUNT * self._scale)
        user_indices = self._sample_zipf(round(USER_COUNT * self._scale), regular_count, rank_offset=500)
        user_ids = [f"u{index}" for index in user_indices]
        user_ids += [HEAVY_USER_ID] * HEAVY_USER_SESSION_COUNT
        user_ids.append(LONG_SESSION_USER_ID)

        regular_lengths = self._rng.geometric(SESSION_END_PROBABILITY, regular_count)
        heavy_user_lengths = np.full(HEAVY_USER_SESSION_COUNT, HEAVY_USER_SESSION_LENGTH)
        return pl.Series(user_ids), np.concatenate([regular_lengths, heavy_user_lengths, [LONG_SESSION_LENGTH]])

    def _generate_queries(self, clicked_titles: pl.Series) -> pl.Series:
        """Return for each title its first one to three words, or else `HUB_QUERY`."""
        is_hub_query = pl.Series(self._rng.random(len(clicked_titles)) < HUB_QUERY_FRACTION)
        word_count = pl.lit(pl.Series(self._rng.integers(1, 4, len(clicked_titles))))
        title = pl.lit(clicked_titles)
        english_query = title.str.split(" ").list.head(word_count).list.join(" ")
        # A Chinese title has no spaces, and a typical word has two characters.
        chinese_query = title.str.head(2 * word_count)
        title_prefix = pl.when(title.str.contains(" ")).then(english_query).otherwise(chinese_query)
        return pl.select(pl.when(is_hub_query).then(pl.lit(HUB_QUERY)).otherwise(title_prefix)).to_series()

    def _generate_texts(
        self, vocabulary: pl.Series, word_counts: NDArray[np.int64], separator: str, rank_offset: int
    ) -> pl.Series:
        """Return one text for each of `word_counts`."""
        word_indices = self._sample_zipf(len(vocabulary), int(word_counts.sum()), rank_offset)
        words = vocabulary[word_indices].to_list()
        end_offsets = word_counts.cumsum()
        start_offsets = end_offsets - word_counts
        return pl.Series(
            [separator.join(words[start:end]) for start, end in zip(start_offsets, end_offsets, strict=True)]
        )

    def _sample_zipf(self, population_size: int, sample_size: int, rank_offset: int = 10) -> NDArray[np.int64]:
        """Sample indices by the Zipf-Mandelbrot law. The first `rank_offset` indices are about equally probable."""
        weights = 1 / (np.arange(population_size) + rank_offset)
        return self._rng.choice(population_size, sample_size, p=weights / weights.sum())
