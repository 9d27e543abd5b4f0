"""The command lines that `all_interfaces.py` times."""

from deployments import Deployment
from synthetic_dataset import HUB_QUERY

from trailrank.models.bundle import BundleStore

type CommandLines = dict[str, list[object]]
"""The arguments of `trailrank` by row name, in the order in which to run them.

A row's name is the command's name, optionally followed by a comma and a description.
"""


def list_commands_before_serving(deployment: Deployment) -> CommandLines:
    """Return the commands that fill the stores and train a bundle, followed by those that read them."""
    dataset = deployment.dataset
    budget_seconds = 150 + 20 * dataset.scale
    return {
        "--help": ["--help"],
        "index": ["index", dataset.catalog_file],
        "ingest, the first load": ["ingest", dataset.history_file],
        "ingest, a dry run of 2,000 searches": ["ingest", "--dry-run", dataset.incremental_file],
        "ingest, 2,000 searches": ["ingest", dataset.incremental_file],
        "train": ["train", "--budget", f"{budget_seconds:.0f}s"],
        "evaluate, 200 searches": ["evaluate", "--searches", 200, "--rankers", "bm25,p-click,fast"],
        "stats": ["stats"],
        "doctor": ["doctor"],
        "search": ["search", HUB_QUERY],
        "search, by bm25": ["search", HUB_QUERY, "--ranker", "bm25"],
        "knowledge related": ["knowledge", "related", "music"],
        "knowledge classify": ["knowledge", "classify", "music", "--field", "category"],
        "knowledge senses": ["knowledge", "senses", "music", "--field", "category"],
        "knowledge expand": ["knowledge", "expand", "music"],
        "knowledge recommend": ["knowledge", "recommend", "d199"],
        "knowledge traverse": ["knowledge", "traverse", '[{"values": ["music"]}, {"field": "category"}]'],
        "knowledge extract, one text": ["knowledge", "extract", "--text", "They sell tools such as hammers."],
        "knowledge add": ["knowledge", "add", "hammer", "is_a", "tool"],
        "knowledge facts": ["knowledge", "facts", "tool"],
        "knowledge remove": ["knowledge", "remove", "hammer", "is_a", "tool"],
        "export": ["export", "graph.parquet"],
        "models list": ["models", "list"],
    }


def list_commands_after_serving(deployment: Deployment) -> CommandLines:
    """Return the commands that erase data or replace the active bundle."""
    budget_seconds = 40 + 20 * deployment.dataset.scale
    log_directory = deployment.dataset.nightly_file.parent
    versions = BundleStore(deployment.data_directory.bundles_directory).list_versions()
    earliest_version = versions[0] if versions else ""
    return {
        "forget": ["forget", "u100"],
        "nightly, after an erasure": [
            "nightly",
            log_directory,
            "--budget",
            f"{budget_seconds:.0f}s",
            "--models",
            "hrnn",
        ],
        "models rollback": ["models", "rollback", earliest_version],
    }
