"""Validates compose.yaml, and runs its services' commands with their settings as local processes."""

import json
import os
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.conftest import require_programs
from tests.support import servers
from tests.support.cli import TRAILRANK_EXECUTABLE, run_cli

COMPOSE_FILE = Path(__file__).parents[2] / "compose.yaml"
SECRETS = {
    "NEO4J_PASSWORD": servers.PASSWORD,
    "ELASTIC_PASSWORD": servers.PASSWORD,
    "TRAILRANK_SEARCH_KEY": "search",
    "TRAILRANK_ADMIN_KEY": "admin",
}
SECONDS_PER_DAY = 86_400


def run_compose_config(profile, secrets):
    """Run `docker-compose config`, which prints the resolved configuration as JSON."""
    require_programs("micromamba")
    Path("env").write_text("".join(f"{name}={value}\n" for name, value in secrets.items()))
    command = [servers.install_docker_compose(), "-f", COMPOSE_FILE, "--env-file", "env", "--profile", profile]
    command += ["config", "--format", "json"]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def read_services(profile):
    return json.loads(run_compose_config(profile, SECRETS).stdout)["services"]


@pytest.fixture
def api_port():
    return servers.find_free_port()


@pytest.fixture
def local_services(empty_neo4j, elasticsearch, api_port):
    """The services of the CPU profile, with container addresses and paths replaced by local ones."""
    model_server_port = servers.find_free_port()
    replacements = {
        "bolt://neo4j:7687": empty_neo4j["graph_url"],
        f"http://elastic:{servers.PASSWORD}@elasticsearch:9200": elasticsearch.url,
        "//models:": "//127.0.0.1:",
        "0.0.0.0": "127.0.0.1",
        '"/logs"': '"logs"',
        ":8000/": f":{api_port}/",
        '"8000"': f'"{api_port}"',
        '"8001"': f'"{model_server_port}"',
        ":8001": f":{model_server_port}",
        "$$": "$",
    }
    config_json = run_compose_config("cpu", SECRETS).stdout
    for container_value, local_value in replacements.items():
        config_json = config_json.replace(container_value, local_value)
    return json.loads(config_json)["services"]


def build_environment(service):
    search_path = f"{Path(TRAILRANK_EXECUTABLE).parent}:{os.environ['PATH']}"
    return os.environ | service["environment"] | {"PATH": search_path, "no_proxy": "*"}


def create_service_process(service, log_file):
    """Return a process that runs the command of `service`, and is ready once its health check passes."""
    environment = build_environment(service)
    _, *health_command = service["healthcheck"]["test"]

    def is_healthy():
        return subprocess.run(health_command, env=environment, capture_output=True, check=False).returncode == 0

    return servers.ServerProcess([TRAILRANK_EXECUTABLE, *service["command"]], log_file, is_healthy, env=environment)


@pytest.mark.parametrize("missing_secret", SECRETS)
def test_compose_requires_every_secret(missing_secret):
    secrets = {name: value for name, value in SECRETS.items() if name != missing_secret}
    assert missing_secret in run_compose_config("cpu", secrets).stderr


@pytest.mark.parametrize("profile", ["cpu", "gpu"])
def test_compose_profile_selects_its_services(profile):
    expected = {"neo4j", "elasticsearch", "api", f"models-{profile}", f"nightly-{profile}"}
    assert read_services(profile).keys() == expected


@pytest.mark.parametrize("profile", ["cpu", "gpu"])
def test_compose_publishes_ports_only_on_loopback(profile):
    ports = [port for service in read_services(profile).values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


@pytest.mark.parametrize("profile", ["cpu", "gpu"])
def test_compose_has_health_check_for_every_server(profile):
    unchecked_services = [name for name, service in read_services(profile).items() if "healthcheck" not in service]
    assert unchecked_services == [f"nightly-{profile}"]


def test_compose_reserves_gpu_only_in_gpu_profile():
    assert "deploy" in read_services("gpu")["models-gpu"]
    assert "deploy" not in read_services("cpu")["models-cpu"]


def test_compose_api_retrieves_by_embedding_through_model_server(local_services, api_port):
    Path("catalog.csv").write_text("id,title\n1,Desk lamp\n2,Sofa\n")

    def is_synonym_retrieved():
        response = httpx.post(
            f"http://127.0.0.1:{api_port}/v1/search",
            json={"query": "couch", "ranker": "fast"},
            headers={"authorization": "Bearer search"},
            trust_env=False,
        ).json()
        titles = [hit["title"] for hit in response["hits"]]
        return titles[:1] == ["Sofa"] and not response["degraded"]

    with (
        create_service_process(local_services["models-cpu"], Path("models.log")),
        create_service_process(local_services["api"], Path("api.log")),
    ):
        run_cli("index", "catalog.csv", **local_services["api"]["environment"])
        servers.wait_until(is_synonym_retrieved)


def test_compose_nightly_service_runs_job_within_a_day(local_services):
    Path("logs").mkdir()
    service = local_services["nightly-cpu"]
    shell, command_flag, loop_script, script_name = service["entrypoint"]
    # This `sleep` records its argument and returns at once. Its second call fails, which ends the loop.
    fake_sleep = 'sleep() { test ! -e slept && echo "$1" > slept; }; '

    result = subprocess.run(
        [shell, command_flag, fake_sleep + loop_script, script_name, *service["command"]],
        env=build_environment(service),
        capture_output=True,
        text=True,
        check=False,
    )

    assert "0 new or changed files" in result.stdout
    assert 0 < int(Path("slept").read_text()) <= SECONDS_PER_DAY
