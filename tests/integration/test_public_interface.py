"""The public interface of release 0.1.0 (commit 5b5f731) is a subset of the current one."""

import pytest

from tests.integration.format_1.harness import read_fixture_json
from tests.integration.format_1.interface import describe_interface

RELEASED_INTERFACE = read_fixture_json("interface.json")


@pytest.fixture(scope="module")
def current_interface(tmp_path_factory):
    return describe_interface(tmp_path_factory.mktemp("interface"))


@pytest.mark.parametrize("section", RELEASED_INTERFACE)
def test_interface_includes_every_released_name(current_interface, section):
    missing = [
        f"{subject}: {value}"
        for subject, values in RELEASED_INTERFACE[section].items()
        for value in values
        if value not in current_interface[section].get(subject, [])
    ]
    assert missing == []
