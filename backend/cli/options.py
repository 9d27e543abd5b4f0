"""The options that several commands share, and the parsers of their values."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from trailrank.backend.terminal import configure_logging
from trailrank.core.errors import InputError
from trailrank.models.specs import list_rankers

if TYPE_CHECKING:
    from pydantic import BaseModel

    from trailrank.core.settings import Settings

SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
DURATION_PATTERN = re.compile(r"(?P<amount>\d+(?:\.\d+)?) ?(?P<unit>[smhd])")
DEFAULT_MODELS = ",".join(list_rankers("optional"))

DataOption = Annotated[
    Path | None,
    Option("--data", file_okay=False, help="The data directory, which holds the embedded stores and the bundles."),
]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]
BudgetOption = Annotated[
    str,
    Option(
        "--budget",
        metavar="TIME",
        help="The time budget for training, such as 90s, 30m or 2h. "
        "The dataset and the first stage always finish; the rerankers train in the time that remains.",
    ),
]
ModelsOption = Annotated[
    str,
    Option(
        "--models",
        metavar="NAMES",
        help=f"The rankers to train in addition to {', '.join(list_rankers('required'))}: "
        "a comma-separated list, all or none.",
    ),
]


def initialize_command(**flags: Any) -> Settings:
    """Configure logging and return the settings, in which the `flags` that are not `None` take precedence."""
    from trailrank.core.settings import load_settings

    configure_logging()
    return load_settings(**flags)


def initialize_command_on_stores(**flags: Any) -> Settings:
    """Like `initialize_command`, but raise `InputError` unless the graph and the index already exist."""
    from trailrank.backend.stores import check_stores_exist

    settings = initialize_command(**flags)
    check_stores_exist(settings)
    return settings


def initialize_command_on_index(**flags: Any) -> Settings:
    """Like `initialize_command`, but raise `InputError` unless the index already exists."""
    from trailrank.backend.stores import check_index_exists

    settings = initialize_command(**flags)
    check_index_exists(settings)
    return settings


def build_request[RequestT: BaseModel](request_class: type[RequestT], /, **fields: Any) -> RequestT:
    """Return `request_class(**fields)`, reporting the first validation error as a usage error."""
    from pydantic import ValidationError

    try:
        return request_class(**fields)
    except ValidationError as error:
        detail = error.errors()[0]
        prefix = f"{detail['loc'][0]}: " if detail["loc"] else ""
        raise BadParameter(prefix + detail["msg"]) from None


def parse_duration_seconds(text: str) -> float:
    match = DURATION_PATTERN.fullmatch(text)
    if not match or float(match["amount"]) == 0:
        raise BadParameter(f"{text!r} is not a duration; write it as 90s, 30m, 2h or 1d.")
    return float(match["amount"]) * SECONDS_BY_UNIT[match["unit"]]


def parse_time_option(text: str | None, settings: Settings) -> int | None:
    """Return `text` in epoch milliseconds. A time without an offset is in the configured time zone."""
    from trailrank.core.timestamps import parse_timestamp

    if text is None:
        return None
    try:
        return parse_timestamp(text, settings.timezone)
    except InputError as error:
        raise BadParameter(str(error)) from None


def parse_choices[ChoiceT: str](text: str, choices: Sequence[ChoiceT]) -> tuple[ChoiceT, ...]:
    """Parse a comma-separated list of `choices`, or `all` or `none`. The result is in the order of `choices`."""
    names = set(re.findall(r"[^,\s]+", text.lower()))
    unknown_names = names - {*choices, "all", "none"}
    if unknown_names:
        raise BadParameter(f"{min(unknown_names)!r} is not one of {', '.join(choices)}.")
    if "all" in names:
        return tuple(choices)
    return tuple(choice for choice in choices if choice in names)


def parse_models_option(text: str) -> tuple[str, ...]:
    """Return the rankers to train: the required ones, and the optional ones that `text` names."""
    return list_rankers("required") + parse_choices(text, list_rankers("optional"))
