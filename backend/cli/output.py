"""Prints command results on standard output."""

import json
from collections.abc import Iterable, Mapping

from trailrank.backend.terminal import strip_control_characters


def print_json(value: object) -> None:
    print(json.dumps(value))


def print_lines(lines: Iterable[str]) -> None:
    """Print `lines`, which may contain untrusted text, without their control characters."""
    for line in lines:
        print(strip_control_characters(line))


def print_stats(stats: Mapping[str, object], as_json: bool) -> None:
    """Print one line for each item of `stats`. A value that is a dict of counts is printed as an indented table."""
    if as_json:
        print_json(stats)
        return
    for name, value in stats.items():
        if isinstance(value, dict):
            print(name)
            print_lines(f"  {count:>8}  {label}" for label, count in value.items())
        else:
            print(f"{name:17} {'none' if value is None else value}")
