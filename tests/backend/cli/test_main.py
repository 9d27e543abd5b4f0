"""What all commands share: settings precedence, error reporting, help and import cost."""

import re
from pathlib import Path

import pytest
import typer

from tests.support.cli import run_cli
from tests.support.sample_files import write_sample_files
from tests.support.servers import find_free_port
from trailrank.backend.cli.main import app
from trailrank.backend.services.connection import open_local_services
from trailrank.core.settings import Settings


@pytest.fixture
def empty_stores():
    with open_local_services(Settings()):
        pass


def iter_parameters(command):
    """Yield the name of each command under `command`, with each of its options and arguments."""
    for parameter in command.params:
        yield command.name, parameter
    for subcommand in getattr(command, "commands", {}).values():
        yield from iter_parameters(subcommand)


def list_imported_modules(*arguments):
    import_log = run_cli(*arguments, PYTHONPROFILEIMPORTTIME="1").stderr
    return re.findall(r"^import time:.*\| +(\S+)$", import_log, re.MULTILINE)


@pytest.mark.parametrize(
    ("arguments", "variable", "expected_directory"),
    [
        ([], "", "from-file"),
        ([], "from-variable", "from-variable"),
        (["--data", "from-flag"], "from-variable", "from-flag"),
    ],
)
def test_settings_prefer_flag_to_variable_to_file(arguments, variable, expected_directory):
    Path("trailrank.toml").write_text('data = "from-file"')

    result = run_cli("stats", *arguments, status=1, TRAILRANK_DATA=variable)

    assert f"no graph at {Path(expected_directory).absolute()}" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ingest", "missing.csv"], "does not exist"),
        (["ingest", "log.csv", "--map", "time=when"], "FIELD=COLUMN"),
        (["train", "--budget", "soon"], "not a duration"),
        (["train", "--pretrain", "lnk"], "not one of link"),
        (["search", " "], "query is empty"),
        (["export", "log.csv"], ".parquet"),
    ],
)
def test_usage_error_exits_with_status_2(arguments, message):
    write_sample_files()
    assert message in run_cli(*arguments, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--pretrain", "all", "--prompt", "flat"], "cannot go with"),
        (["ingest", "catalog.csv"], "no column timestamp"),
    ],
)
def test_input_error_exits_with_status_1(arguments, message):
    write_sample_files()
    assert message in run_cli(*arguments, status=1).stderr


@pytest.mark.parametrize(
    "command",
    ["export graph.parquet", "forget ann", "stats", "train", "evaluate", "search lamp", "knowledge facts lamp"],
)
def test_command_that_needs_stores_fails_without_creating_them(command):
    result = run_cli(*command.split(), status=1)

    assert str(Settings().data.absolute()) in result.stderr
    assert list(Path().iterdir()) == []


@pytest.mark.usefixtures("empty_stores")
def test_evaluate_rejects_an_empty_log():
    assert "nothing to judge" in run_cli("evaluate", status=1).stderr


def test_stored_files_are_private_in_a_readable_data_directory():
    write_sample_files()
    Settings().data.mkdir(mode=0o755)

    run_cli("ingest", "log.csv")

    assert {path.stat().st_mode & 0o077 for path in Settings().data.rglob("*")} == {0}


def test_invalid_setting_is_reported_by_name():
    assert "timezone" in run_cli("stats", status=1, TRAILRANK_TIMEZONE="Mars").stderr


@pytest.mark.usefixtures("empty_stores")
def test_unreachable_graph_is_reported_with_its_setting():
    graph_url = f"bolt://127.0.0.1:{find_free_port()}"
    assert "GRAPH_URL" in run_cli("stats", status=1, TRAILRANK_GRAPH_URL=graph_url).stderr


def test_every_parameter_has_help_text():
    parameters = iter_parameters(typer.main.get_command(app))
    assert [(command_name, parameter.name) for command_name, parameter in parameters if not parameter.help] == []


def test_help_imports_neither_torch_nor_polars():
    modules = list_imported_modules("--help")
    assert "typer" in modules
    assert "torch" not in modules
    assert "polars" not in modules


@pytest.mark.parametrize("command", ["index catalog.csv", "ingest log.csv", "stats", "search lamp --ranker bm25"])
@pytest.mark.usefixtures("empty_stores")
def test_command_without_models_does_not_import_torch(command):
    write_sample_files()
    modules = list_imported_modules(*command.split())
    assert "tantivy" in modules
    assert "torch" not in modules
