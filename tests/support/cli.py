"""Runs the installed `trailrank` executable, as a user does. Keyword arguments become environment variables."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.servers import ServerProcess, find_free_port, is_responding

TRAILRANK_EXECUTABLE = str(Path(sys.executable).with_name("trailrank"))


def run_cli(*arguments, status=0, **variables):
    """Run a command, and assert that it exits with `status` and prints no traceback."""
    command = [TRAILRANK_EXECUTABLE, *arguments]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | variables, timeout=600, check=False
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def run_cli_json(*arguments, **options):
    """Run a command with `--json`, and return its parsed output."""
    return json.loads(run_cli(*arguments, "--json", **options).stdout)


def create_server(command="serve", **variables):
    """Return the process of `serve` or `model-server` on a free port. It is not started yet."""
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    return ServerProcess(
        [TRAILRANK_EXECUTABLE, command, "--port", str(port)],
        Path(f"{command}-{port}.log").resolve(),
        lambda: is_responding(f"{url}/readyz"),
        url,
        env=os.environ | variables,
    )


@contextmanager
def run_server(**variables):
    """Run `serve`, and yield its `Popen` and an HTTP client for it."""
    with create_server(**variables) as server, httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
        yield server.popen, client
