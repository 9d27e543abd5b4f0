import pytest

from trailrank.core.errors import InputError
from trailrank.core.settings import load_settings


def test_load_settings_prefers_a_flag_to_an_environment_variable(monkeypatch):
    monkeypatch.setenv("TRAILRANK_DEADLINE_MS", "200")
    assert load_settings(deadline_ms=300).deadline_ms == 300


def test_load_settings_ignores_a_flag_that_is_none(monkeypatch):
    monkeypatch.setenv("TRAILRANK_DEADLINE_MS", "200")
    assert load_settings(deadline_ms=None).deadline_ms == 200


def test_load_settings_splits_a_list_variable_on_commas(monkeypatch):
    monkeypatch.setenv("TRAILRANK_BODY_FIELDS", "summary, description,")
    assert load_settings().body_fields == ["summary", "description"]


def test_load_settings_names_an_invalid_setting():
    with pytest.raises(InputError, match="deadline_ms"):
        load_settings(deadline_ms=0)


def test_load_settings_rejects_variant_shares_above_one():
    with pytest.raises(InputError, match="add up to 1"):
        load_settings(experiment={"name": "may", "variants": {"a": {"share": 0.6}, "b": {"share": 0.6}}})


def test_load_settings_rejects_a_variant_without_a_share():
    with pytest.raises(InputError, match="needs a share"):
        load_settings(experiment={"name": "may", "variants": {"a": {"ranker": "bm25"}}})
