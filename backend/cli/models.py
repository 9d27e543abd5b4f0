"""The `models` commands, which list the trained bundles and change the active one."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Typer

from trailrank.backend.cli.options import DataOption, JsonOption, initialize_command
from trailrank.backend.cli.output import print_json
from trailrank.core.errors import UnavailableError
from trailrank.core.timestamps import format_timestamp

if TYPE_CHECKING:
    from trailrank.models.bundle import BundleStore

app = Typer(
    help="List the trained bundles, or roll back to an earlier one.", no_args_is_help=True, rich_markup_mode=None
)


@app.command("list")
def list_bundles(as_json: JsonOption = False, data_directory: DataOption = None) -> None:
    """List the bundles, oldest first.

    An asterisk marks the active bundle.
    """
    from trailrank.backend.stores import open_bundle_store

    bundle_store = open_bundle_store(initialize_command(data=data_directory))
    descriptions = [_describe_bundle(bundle_store, version) for version in bundle_store.list_versions()]
    if as_json:
        print_json(descriptions)
        return
    for description in descriptions:
        print(_format_description(description))


@app.command("rollback")
def activate_bundle(
    version: Annotated[
        str | None, Argument(help="The bundle to activate. The default is the one before the active bundle.")
    ] = None,
    data_directory: DataOption = None,
) -> None:
    """Activate another bundle.

    A running server loads it without a restart.
    """
    from trailrank.backend.stores import open_bundle_store

    bundle_store = open_bundle_store(initialize_command(data=data_directory))
    version = version or bundle_store.get_previous_version()
    bundle_store.activate(version)
    print(f"{version} is now the active bundle.")


def _describe_bundle(bundle_store: BundleStore, version: str) -> dict[str, Any]:
    """Return the bundle's entry in `models list --json`, which has a `problem` if the bundle cannot be opened."""
    description = {"version": version, "live": version == bundle_store.get_active_version()}
    try:
        manifest = bundle_store.open_bundle(version).manifest
    except UnavailableError as error:
        return description | {"problem": str(error)}
    auto_cascade = manifest.cascades["auto"]
    return description | {
        "seen_until": format_timestamp(manifest.seen_until),
        "auto": [*auto_cascade.first_stage, *auto_cascade.second_stage],
    }


def _format_description(description: dict[str, Any]) -> str:
    marker = "*" if description["live"] else " "
    if "problem" in description:
        details = description["problem"]
    else:
        details = f"searches until {description['seen_until']}; auto is {' + '.join(description['auto'])}"
    return f"{marker} {description['version']}  {details}"
