"""Tests of relevance labels from qrels files."""

import math
from dataclasses import replace

import pytest

from tests.backend.evaluation.lamp_log import DESK_LAMP, RERANK_CONFIG, RUG, store_lamp_log
from tests.support.sgr_examples import ignore_progress
from trailrank.backend.evaluation.runner import run_evaluation
from trailrank.core.errors import InputError
from trailrank.core.settings import Settings


@pytest.fixture(scope="module")
def lamp_settings(tmp_path_factory):
    settings = Settings(data=tmp_path_factory.mktemp("data"))
    store_lamp_log(settings, [("ann", RUG), ("bob", None)])
    return settings


@pytest.fixture(
    scope="module",
    params=[("s%201", None), ("visit1", None), ("7", "visit1\t7\r\n")],
    ids=["search id", "session id", "topics file"],
)
def evaluation(request, lamp_settings, tmp_path_factory):
    """An evaluation whose qrels grade only the second search. The file has a BOM, CRLF, tabs and a blank line."""
    topic, topics_text = request.param
    directory = tmp_path_factory.mktemp("judgments")
    qrels_path = directory / "qrels"
    lines = [f"{topic} 0 rug -2", "", f"{topic}\tQ0\tdesk%20lamp\t3", f"{topic} 0 never-shown 4"]
    qrels_path.write_text("\r\n".join(lines), encoding="utf-8-sig")
    topics_path = None
    if topics_text is not None:
        topics_path = directory / "topics"
        topics_path.write_text(topics_text)
    return run_evaluation(lamp_settings, replace(RERANK_CONFIG, qrels=qrels_path, topics=topics_path), ignore_progress)


def test_qrels_select_only_search_that_topic_names(evaluation):
    assert [query.attributes.search.id for query in evaluation.queries] == ["s 1"]


def test_qrels_grades_are_nonnegative_and_limited_to_shown_documents(evaluation):
    assert evaluation.queries[0].grades == {RUG: 0, DESK_LAMP: 3}


def test_qrels_make_ndcg_the_primary_metric(evaluation):
    summary = evaluation.summary

    assert summary.slices["all"].rankers["logged"][summary.metric].mean == pytest.approx(1 / math.log2(3))


def test_qrels_error_names_malformed_line(lamp_settings, tmp_path):
    qrels_path = tmp_path / "qrels"
    qrels_path.write_text("lamp 0 rug 1\nlamp,0,rug,1\n")

    with pytest.raises(InputError, match="qrels:2: write each line"):
        run_evaluation(lamp_settings, replace(RERANK_CONFIG, qrels=qrels_path), ignore_progress)
