import numpy as np
import pytest

from trailrank.core.context import Candidate, Context
from trailrank.core.records import Document
from trailrank.models.fusion.cascade import Cascade, Weight, rank_candidates
from trailrank.models.fusion.prior import compute_prior_scores

CANDIDATES = [Candidate(Document(str(index), "lamp"), bm25=5 - index) for index in range(5)]
RERANK_DEPTH = 3
COLD_ONLY = Weight(warm_weight=0, cold_weight=1)


def score_by_id(model_names, candidates):
    return {"text": np.array([-30.0 + 4 * int(candidate.document.id) for candidate in candidates])}


@pytest.mark.parametrize(
    ("query_clicks", "expected_scores"),
    [pytest.param({}, [5, 8, 11, 2, 1], id="cold"), pytest.param({"9": 7}, [5, 4.5, 4, 2, 1], id="warm")],
)
def test_second_stage_adds_interpolated_scores_to_top_candidates_only(query_clicks, expected_scores):
    cascade = Cascade(first_stage={"bm25": Weight()}, second_stage={"text": COLD_ONLY})
    context = Context("lamp", query_clicks=query_clicks)
    ranking = rank_candidates(cascade, context, CANDIDATES, RERANK_DEPTH, score_by_id)
    assert ranking.scores.tolist() == expected_scores


@pytest.mark.parametrize(("click_count", "expected_names"), [(999, []), (0, ["hexa", "sgr"])])
def test_model_runs_only_where_its_weight_is_not_negligible(click_count, expected_names):
    cascade = Cascade(first_stage={"bm25": Weight(), "hexa": COLD_ONLY}, second_stage={"sgr": COLD_ONLY})
    requested_names = []

    def record_request(model_names, candidates):
        requested_names.extend(model_names)
        return {}

    rank_candidates(cascade, Context("lamp", query_clicks={"0": click_count}), CANDIDATES, RERANK_DEPTH, record_request)
    assert requested_names == expected_names


def test_failed_first_stage_falls_back_to_the_prior():
    cascade = Cascade(first_stage={"prior": Weight(0.1, 0.1), "hexa": Weight()}, second_stage={"sgr": Weight()})
    ranking = rank_candidates(cascade, Context("lamp"), CANDIDATES, RERANK_DEPTH, lambda *_: {})
    assert ranking.scores == pytest.approx(compute_prior_scores(Context("lamp"), CANDIDATES))
