import math

import pytest

from trailrank.core.context import Candidate, Context, DocumentClickStats
from trailrank.core.records import Document
from trailrank.models.features.names import FEATURE_NAMES

CANDIDATES = [
    Candidate(Document("a", "Jaguar"), bm25=4.0, click_stats=DocumentClickStats(9, {"jaguar": 3})),
    Candidate(Document("b", "Garden hose"), bm25=1.0),
]


def test_feature_names_are_unique():
    assert len(set(FEATURE_NAMES)) == len(FEATURE_NAMES)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("popularity", [math.log(10), 0]),
        ("query_click_fraction", [3 / 3.5, 0]),
        ("relative_bm25", [1, 0.25]),
        ("title_length", [math.log(6), math.log(10)]),
        ("query_word_coverage", [1, 0]),
        ("query_word_coverage_gap", [0, -1]),
        ("top_queries_max_string_similarity", [1, 0]),
    ],
)
def test_named_column_holds_its_feature(featurizer, name, expected):
    features = featurizer.build_input(Context("jaguar", query_clicks={"a": 3}), CANDIDATES, []).features
    assert features[:, FEATURE_NAMES.index(name)].tolist() == pytest.approx(expected, abs=2e-3)
