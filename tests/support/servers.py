"""Runs real Neo4j, OpenSearch and Elasticsearch servers as processes on loopback. Downloads are cached."""

import base64
import hashlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
import neo4j
import psutil
from filelock import FileLock

NEO4J_VERSION = "5.26.30"
OPENSEARCH_VERSION = "3.5.0"
ELASTICSEARCH_VERSION = "9.1.0"
PASSWORD = "only-for-tests"
JAVA_OPTIONS = ["-XX:TieredStopAtLevel=1"]
"""A test ends before the optimizing compiler pays off. Benchmarks clear this list."""
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trailrank-tests"
INSTALL_TIMEOUT_SECONDS = 900
STARTUP_TIMEOUT_SECONDS = 180
CONDITION_TIMEOUT_SECONDS = 120

MAVEN_POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>trailrank</groupId><artifactId>tests</artifactId><version>0</version>
<dependencies><dependency><groupId>org.neo4j</groupId><artifactId>neo4j</artifactId><version>{NEO4J_VERSION}</version>
</dependency></dependencies></project>"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_responding(url):
    try:
        return httpx.get(url, timeout=30, trust_env=False).is_success
    except httpx.TransportError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + CONDITION_TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after {CONDITION_TIMEOUT_SECONDS} s."
        time.sleep(0.1)


class ServerProcess:
    """A server that can be killed and started again. As a context manager, it runs for the duration of the block."""

    def __init__(self, command, log_path, is_ready, url=None, **popen_options):
        self.log = log_path
        self.url = url
        self._command = command
        self._is_ready = is_ready
        self._popen_options = popen_options

    def launch(self):
        """Start the process without waiting for it to be ready."""
        with self.log.open("w") as output:
            self.popen = subprocess.Popen(self._command, stdout=output, stderr=subprocess.STDOUT, **self._popen_options)

    def wait(self):
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not self._is_ready():
            assert self.popen.poll() is None, self.log.read_text()[-3000:]
            assert time.monotonic() < deadline, self.log.read_text()[-3000:]
            time.sleep(0.2)

    def start(self):
        self.launch()
        self.wait()

    def kill(self):
        if self.popen.poll() is None:
            parent = psutil.Process(self.popen.pid)
            for process in [*parent.children(recursive=True), parent]:
                process.kill()
            self.popen.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()


def install_spacy_model():
    """Return the directory of spaCy's small English model."""
    directory = _install_once("spacy", partial(_run_micromamba, "spacy-model-en_core_web_sm=3.8", "--no-deps"))
    return str(next(directory.rglob("config.cfg")).parent)


def install_docker_compose():
    """Return the path of the executable."""
    return _install_once("compose", partial(_run_micromamba, "docker-compose")) / "bin" / "docker-compose"


@contextmanager
def run_neo4j(page_cache="512m", data=None):
    """Run Neo4j with its graph in the directory `data`, or in a temporary one."""
    install = partial(_run_maven, "dependency:copy-dependencies", "-DoutputDirectory=lib")
    jar_directory = _install_once(f"neo4j-{NEO4J_VERSION}", install) / "lib"
    port = find_free_port()
    url = f"bolt://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as temp_directory:
        home = Path(temp_directory)
        data = data or home / "data"
        is_new_database = not data.exists()
        (home / "neo4j.conf").write_text(
            f"server.bolt.enabled=true\nserver.bolt.listen_address=127.0.0.1:{port}\nserver.http.enabled=false\n"
            f"dbms.usage_report.enabled=false\nserver.memory.pagecache.size={page_cache}\n"
            f"db.tx_log.preallocate=false\nserver.directories.data={data}\n"
        )
        command = ["java", "-Xmx2g", *JAVA_OPTIONS, "-cp", f"{jar_directory}/*", "org.neo4j.server.CommunityEntryPoint"]
        command += [f"--home-dir={home}", f"--config-dir={home}"]
        has_started = partial(_consume_neo4j_start_message, home / "logs" / "neo4j.log")
        with ServerProcess(command, home / "output", has_started, url) as server:
            if is_new_database:
                with neo4j.GraphDatabase.driver(url, auth=("neo4j", "neo4j")) as driver:
                    statement = "ALTER CURRENT USER SET PASSWORD FROM 'neo4j' TO $password"
                    driver.execute_query(statement, password=PASSWORD, database_="system")
            yield server


def _consume_neo4j_start_message(log_path):
    """Return whether the log reports a start, and then clear it, so that a restart is detected too."""
    if not (log_path.exists() and "Started." in log_path.read_text()):
        return False
    log_path.write_text("")
    return True


@contextmanager
def run_opensearch(data=None):
    """Run OpenSearch with its indexes in the directory `data`, or in a temporary one."""
    settings = {"path.data": data} if data else {}
    with _run_search_server("opensearch", _install_opensearch() / "libexec" / "opensearch", settings) as server:
        yield server


@contextmanager
def run_elasticsearch():
    """Run Elasticsearch with security on. Its URL has a superuser's credentials; `reader` has the same password."""
    # This is Elastic's smallest distribution, which has no optional module.
    artifact = f"org.elasticsearch.distribution.integ-test-zip:elasticsearch:{ELASTICSEARCH_VERSION}:zip"
    name = f"elasticsearch-{ELASTICSEARCH_VERSION}"
    install = partial(_run_maven, "dependency:unpack", f"-Dartifact={artifact}", "-DoutputDirectory=.")
    distribution = _install_once(name, install) / name
    settings = {"xpack.security.enabled": "true", "xpack.security.autoconfiguration.enabled": "false"}
    with _run_search_server("elasticsearch", distribution, settings, credentials=f"tests:{PASSWORD}@") as server:
        yield server


@contextmanager
def _run_search_server(name, distribution, settings, credentials=""):
    with tempfile.TemporaryDirectory() as temp_directory:
        home = Path(temp_directory) / name
        shutil.copytree(distribution, home)
        (home / "plugins").mkdir(exist_ok=True)
        if credentials:
            _write_security_config(home / "config")
        java_home = _install_opensearch() / "lib" / "jvm"
        user = None
        if os.geteuid() == 0:
            # Neither server runs as root, and no other user can read root's cache.
            user = "nobody"
            java_home = shutil.copytree(java_home, home / "jvm")
            for library in _install_opensearch().glob("lib/lib[zsg]*.so*"):
                shutil.copy(library, java_home / "lib")
            subprocess.run(["chown", "-R", user, temp_directory, settings.get("path.data", temp_directory)], check=True)

        port = find_free_port()
        settings = settings | {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": find_free_port(),
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        command = [home / "bin" / name, *(f"-E{key}={value}" for key, value in settings.items())]
        prefix = {"opensearch": "OPENSEARCH", "elasticsearch": "ES"}[name]
        environment = {
            "PATH": "/usr/bin:/bin",
            f"{prefix}_JAVA_HOME": str(java_home),
            f"{prefix}_JAVA_OPTS": " ".join(["-Xms1g -Xmx1g -XX:-AlwaysPreTouch", *JAVA_OPTIONS]),
        }
        url = f"http://{credentials}127.0.0.1:{port}"
        is_ready = partial(is_responding, f"{url}/_cluster/health?wait_for_status=yellow")
        with ServerProcess(command, home / "output", is_ready, url, env=environment, user=user, cwd=home) as server:
            yield server


def _write_security_config(config_directory):
    """Define the superuser `tests`, and `reader`, who can only read indexes."""
    digest = base64.b64encode(hashlib.sha1(PASSWORD.encode()).digest()).decode()
    (config_directory / "users").write_text(f"tests:{{SHA}}{digest}\nreader:{{SHA}}{digest}\n")
    (config_directory / "users_roles").write_text("superuser:tests\nread_only:reader\n")
    (config_directory / "roles.yml").write_text(
        "read_only:\n  indices:\n    - names: ['*']\n      privileges: [read, view_index_metadata]\n"
    )


def _install_opensearch():
    """Return the conda environment, whose JVM also runs Elasticsearch."""
    name = f"opensearch-{OPENSEARCH_VERSION}"
    return _install_once(name, partial(_run_micromamba, f"opensearch={OPENSEARCH_VERSION}"))


def _install_once(name, install):
    """Return the cache directory `name`, after calling `install(directory=...)` unless an earlier call completed."""
    directory = CACHE_DIRECTORY / name
    with FileLock(CACHE_DIRECTORY / f"{name}.lock"):
        if not (directory / "complete").exists():
            shutil.rmtree(directory, ignore_errors=True)
            install(directory=directory)
            (directory / "complete").touch()
    return directory


def _run_maven(*arguments, directory):
    directory.mkdir()
    (directory / "pom.xml").write_text(MAVEN_POM)
    subprocess.run(["mvn", "-q", "-B", *arguments], cwd=directory, check=True, timeout=INSTALL_TIMEOUT_SECONDS)


def _run_micromamba(*arguments, directory):
    command = ["micromamba", "create", "-qy", "-p", directory, "-c", "conda-forge", *arguments]
    subprocess.run(command, check=True, timeout=INSTALL_TIMEOUT_SECONDS)
