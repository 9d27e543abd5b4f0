"""The rules for what may import what. Imports inside functions and under `TYPE_CHECKING` count too."""

import ast
import re
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ALLOWED_IMPORTS = {
    "core": set(),
    "cypher": {"core"},
    "retrieval": {"core"},
    "knowledge": {"core", "retrieval"},
    "ingest": {"core", "cypher", "retrieval"},
    "models": {"core"},
    "backend": {"core", "cypher", "retrieval", "knowledge", "ingest", "models"},
}
BACKEND_LAYERS = [
    "data_directory",
    "terminal",
    "stores",
    "inference",
    "search",
    "services",
    "replay",
    "training",
    "evaluation",
    "jobs",
    "api",
    "demo",
    "cli",
]
STORE_CLIENTS = {"neo4j", "ladybug", "tantivy", "elasticsearch", "opensearchpy", "httpx"}


def read_imported_names(path):
    """Return the dotted name of everything that the file imports, such as `trailrank.core.text.split_words`."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return names


IMPORTS_BY_MODULE = {
    ".".join(["trailrank", *path.relative_to(ROOT).with_suffix("").parts]): read_imported_names(path)
    for package in ALLOWED_IMPORTS
    for path in (ROOT / package).rglob("*.py")
}


def list_imports(importing_prefix):
    """Return every name that is imported by the module or package `importing_prefix`."""
    names = set()
    for module, imported_names in IMPORTS_BY_MODULE.items():
        if f"{module}.".startswith(f"{importing_prefix}."):
            names.update(imported_names)
    return names


def list_children(names, parent):
    """Return the first component after `parent` of each of the `names` below it."""
    return {name.removeprefix(f"{parent}.").split(".")[0] for name in names if name.startswith(f"{parent}.")}


def test_import_scan_finds_every_package_that_backend_uses():
    assert list_children(list_imports("trailrank.backend"), "trailrank") == set(ALLOWED_IMPORTS)


@pytest.mark.parametrize("package", ALLOWED_IMPORTS)
def test_package_imports_only_allowed_packages(package):
    imported_packages = list_children(list_imports(f"trailrank.{package}"), "trailrank")
    assert imported_packages - {package} <= ALLOWED_IMPORTS[package]


def test_backend_layers_list_every_backend_module():
    assert list_children(IMPORTS_BY_MODULE, "trailrank.backend") == {*BACKEND_LAYERS, "__init__"}


@pytest.mark.parametrize("layer", BACKEND_LAYERS)
def test_backend_layer_imports_no_higher_layer(layer):
    imported_layers = list_children(list_imports(f"trailrank.backend.{layer}"), "trailrank.backend")
    higher_layers = BACKEND_LAYERS[BACKEND_LAYERS.index(layer) + 1 :]
    assert imported_layers.intersection(higher_layers) == set()


def test_modules_have_no_import_cycle():
    dependencies = {}
    for module, names in IMPORTS_BY_MODULE.items():
        parent_names = {name.rpartition(".")[0] for name in names}
        dependencies[module] = (names | parent_names) & IMPORTS_BY_MODULE.keys()
    # This raises `CycleError`, which lists the modules in the cycle.
    assert set(TopologicalSorter(dependencies).static_order()) == set(IMPORTS_BY_MODULE)


def test_models_import_no_store_client():
    libraries = {name.split(".")[0] for name in list_imports("trailrank.models")}
    assert libraries & STORE_CLIENTS == set()


def test_models_cannot_receive_store_credentials():
    assert list_children(list_imports("trailrank.models"), "trailrank.core.settings") == {"ModelSettings"}


def test_models_start_no_thread():
    thread_constructor = re.compile(r"\b(Thread|Timer|ThreadPoolExecutor|BoundedExecutor)\(")
    paths = [path for path in (ROOT / "models").rglob("*.py") if thread_constructor.search(path.read_text("utf-8"))]
    assert paths == []


def test_wheel_lists_every_package():
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    packages = [module.removesuffix(".__init__") for module in IMPORTS_BY_MODULE if module.endswith(".__init__")]
    assert sorted(pyproject["tool"]["setuptools"]["packages"]) == sorted(packages)
