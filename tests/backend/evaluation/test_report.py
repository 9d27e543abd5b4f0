"""Tests of the files that an evaluation writes."""

import json
from dataclasses import replace

import ir_measures
import pytest

from tests.backend.evaluation.lamp_log import RERANK_CONFIG, SHOWN_IDS, store_lamp_log
from tests.support.sgr_examples import ignore_progress
from trailrank.backend.evaluation.report import write_report
from trailrank.backend.evaluation.runner import run_evaluation
from trailrank.core.settings import Settings


@pytest.fixture(scope="module")
def html_path(tmp_path_factory):
    """The HTML page of a report on 24 searches by 11 users, whose qrels file has markup in its name."""
    directory = tmp_path_factory.mktemp("report")
    settings = Settings(data=directory / "data")
    store_lamp_log(settings, [(f"user{index % 11}", SHOWN_IDS[index % 3]) for index in range(24)])
    qrels_path = directory / "<i>grades"
    qrels_path.write_text("LAMP 0 desk%20lamp 2\nLAMP 0 rug 1\n")
    evaluation = run_evaluation(settings, replace(RERANK_CONFIG, qrels=qrels_path), ignore_progress)
    return write_report(evaluation, directory / "output")


def test_html_report_escapes_markup(html_path):
    html = html_path.read_text()

    assert "&lt;i&gt;grades" in html
    assert "<i>" not in html


def test_html_report_embeds_both_plots(html_path):
    assert html_path.read_text().count('<img src="data:image/svg+xml') == 2


@pytest.mark.parametrize("ranker_name", RERANK_CONFIG.rankers)
def test_trec_files_reproduce_metric_in_json_report(html_path, ranker_name):
    output_directory = html_path.parent
    report = json.loads((output_directory / "report.json").read_text())
    qrels = ir_measures.read_trec_qrels(str(output_directory / "qrels.txt"))
    run = ir_measures.read_trec_run(str(output_directory / "runs" / f"{ranker_name}.run"))

    ndcg = (ir_measures.nDCG @ 3).calc_aggregate(qrels, run)

    assert ndcg == pytest.approx(report["slices"]["all"]["rankers"][ranker_name]["NDCG@3"]["mean"])
