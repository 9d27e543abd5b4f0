"""Tests of `trailrank evaluate` on a deployment without a bundle, for which it must train one."""

from contextlib import chdir

import pytest

from tests.support.cli import run_cli_json
from tests.support.sgr_examples import ignore_progress
from trailrank.backend.demo.simulation import load_demo_catalog, simulate_events
from trailrank.backend.evaluation.config import EvaluationConfig
from trailrank.backend.evaluation.runner import run_evaluation
from trailrank.backend.evaluation.tables import format_summary
from trailrank.backend.services.connection import open_local_services
from trailrank.backend.stores import open_bundle_store
from trailrank.core.settings import Settings


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("evaluate")


@pytest.fixture(scope="module")
def demo_settings(working_directory, tiny_llm):
    settings = Settings(data=working_directory / "data", llm=tiny_llm)
    with open_local_services(settings) as services:
        services.catalog.add_documents(load_demo_catalog())
        services.events.store_events(simulate_events(40))
    return settings


@pytest.fixture(scope="module")
def cli_summary(working_directory, demo_settings):
    """The JSON output of the first evaluation, which trains the bundle."""
    with chdir(working_directory):
        return run_cli_json("evaluate", "--data", "data", "--out", "report", TRAILRANK_LLM=demo_settings.llm)


@pytest.fixture(scope="module")
def second_summary(demo_settings, cli_summary):
    """The summary of an evaluation that runs after the first one."""
    return run_evaluation(demo_settings, EvaluationConfig(rankers=("auto", "bm25")), ignore_progress).summary


def test_evaluate_reports_baselines_and_trained_rankers_in_order(cli_summary):
    expected = ["bm25", "clicks", "p-click", "cross-encoder", "hexa", "hrnn", "sgr", "fast", "auto"]

    assert list(cli_summary["slices"]["all"]["rankers"]) == expected


def test_evaluate_holds_out_a_tenth_of_the_searches(cli_summary):
    assert 10 <= cli_summary["slices"]["all"]["searches"] <= 12


@pytest.mark.usefixtures("cli_summary")
def test_evaluate_writes_report_to_output_directory(working_directory):
    assert (working_directory / "report" / "report.html").exists()


@pytest.mark.usefixtures("cli_summary")
def test_evaluate_does_not_activate_its_bundle(demo_settings):
    assert open_bundle_store(demo_settings).get_active_version() is None


def test_second_evaluation_reuses_bundle(demo_settings, cli_summary, second_summary):
    assert second_summary.bundles == cli_summary["bundles"]
    assert open_bundle_store(demo_settings).list_versions() == cli_summary["bundles"]


def test_format_summary_names_test_set_size_and_baseline(cli_summary, second_summary):
    search_count = cli_summary["slices"]["all"]["searches"]

    text = format_summary(second_summary)

    assert f"{search_count} searches" in text
    assert "MRR@10 over bm25" in text
