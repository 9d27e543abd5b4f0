from contextlib import chdir

import pytest
from typer.testing import CliRunner

from trailrank.backend.cli.main import app
from trailrank.backend.demo import runner


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module")
def demo_output(working_directory, tiny_llm):
    """Run the demo with no time for the rerankers. The first stage, which decides its rankings, still finishes."""
    with chdir(working_directory), pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "TRAINING_BUDGET_SECONDS", 1)
        result = CliRunner().invoke(app, ["demo", "--no-serve"], env={"TRAILRANK_LLM": tiny_llm})
    assert result.exit_code == 0, result.output
    return result.stdout


def test_demo_ranks_ambiguous_query_by_session(demo_output):
    top_hit_after_leopards, top_hit_after_brakes = [
        line for line in demo_output.splitlines() if line.startswith("  1. ")
    ]
    assert "Car" not in top_hit_after_leopards
    assert "Car" in top_hit_after_brakes


@pytest.mark.usefixtures("demo_output")
def test_demo_writes_only_to_its_own_data_directory(working_directory):
    assert [path.name for path in (working_directory / "trailrank-data").iterdir()] == ["demo"]
