import pytest
from typer import BadParameter

from trailrank.backend.cli.options import parse_choices, parse_duration_seconds, parse_models_option

CHOICES = ("link", "node", "contrast")


@pytest.mark.parametrize(("text", "expected"), [("90s", 90), ("1.5m", 90), ("2 h", 7200), ("1d", 86_400)])
def test_parse_duration_seconds_converts_units(text, expected):
    assert parse_duration_seconds(text) == expected


@pytest.mark.parametrize("text", ["", "30", "0m", "-1s"])
def test_parse_duration_seconds_rejects_invalid_text(text):
    with pytest.raises(BadParameter, match="not a duration"):
        parse_duration_seconds(text)


@pytest.mark.parametrize(
    ("text", "expected"), [("contrast, LINK", ("link", "contrast")), ("all", CHOICES), ("none", ())]
)
def test_parse_choices_returns_selection_in_choice_order(text, expected):
    assert parse_choices(text, CHOICES) == expected


def test_parse_models_option_adds_required_rankers():
    assert parse_models_option("hrnn") == ("counters", "hrnn")
