"""Runs the `reproduce` command once, on synthetic files in the CARS format."""

import json
from contextlib import chdir
from random import Random

import pytest

from tests.support.cli import run_cli, run_cli_json
from tests.support.log_files import format_json_lines

DOCUMENT_COUNT = 60
QUERIES_PER_SESSION = 2
SAMPLED_SESSION_COUNT = 12


def generate_query(rng, candidate_count):
    """Return a query whose one clicked result, at a random rank, is the only one that contains the query's text."""
    doc_numbers = rng.sample(range(DOCUMENT_COUNT), candidate_count)
    clicked_number = doc_numbers[0]
    results = [
        {"docid": f"d{doc_number}", "title": f"page about thing{doc_number}", "label": doc_number == clicked_number}
        for doc_number in doc_numbers
    ]
    return {"text": f"thing{clicked_number}", "clicks": rng.sample(results, candidate_count)}


def write_sessions(path, rng, session_count, candidate_count):
    sessions = []
    for session_id in range(session_count):
        queries = [generate_query(rng, candidate_count) for _ in range(QUERIES_PER_SESSION)]
        sessions.append({"session_id": session_id, "query": queries})
    path.write_text(format_json_lines(sessions))


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("input")
    rng = Random(0)
    write_sessions(directory / "train.json", rng, session_count=30, candidate_count=5)
    write_sessions(directory / "test.json", rng, session_count=15, candidate_count=50)
    return directory


@pytest.fixture(scope="module")
def command(input_directory, tiny_llm):
    """The command line, without `--out`."""
    input_files = [str(input_directory / "train.json"), str(input_directory / "test.json")]
    options = ["--llm", tiny_llm, "--sessions", str(SAMPLED_SESSION_COUNT), "--gradient-checkpointing"]
    return ["reproduce", *input_files, *options]


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("output") / "study"


@pytest.fixture(scope="module")
def report(command, output_directory):
    with chdir(output_directory.parent):
        return run_cli_json(*command, "--out", output_directory.name)


def test_reproduce_reranks_every_search_of_the_sampled_sessions(report):
    all_searches = report["slices"]["all"]
    assert report["protocol"] == "rerank"
    assert all_searches["visitors"] == SAMPLED_SESSION_COUNT
    assert all_searches["searches"] == SAMPLED_SESSION_COUNT * QUERIES_PER_SESSION


def test_reproduce_scores_bm25_above_the_random_logged_order(report):
    metrics_by_ranker = report["slices"]["all"]["rankers"]
    assert metrics_by_ranker["bm25"]["MAP"]["mean"] > 0.9
    assert metrics_by_ranker["logged"]["MAP"]["mean"] < 0.9


def test_reproduce_pretrains_on_three_tasks_and_then_trains_the_ranking(report, output_directory):
    (version,) = report["bundles"]
    manifest = json.loads((output_directory / "models" / version / "manifest.json").read_text())
    training_state = manifest["record"]

    assert len(training_state["tasks"]) == 3
    assert training_state["pretraining"]["step"] == 4
    assert training_state["ranking"]["step"] == 8


def test_reproduce_rejects_an_output_directory_with_unrelated_files(command, input_directory):
    result = run_cli(*command, "--out", str(input_directory), status=1)
    assert "holds other data" in result.stderr
