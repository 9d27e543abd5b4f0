import pytest

from trailrank.backend.inference.protocol import BundleInfo
from trailrank.backend.search.request_state import create_request_state
from trailrank.backend.search.schemas import SearchRequest
from trailrank.core.errors import UnavailableError
from trailrank.core.settings import Settings


def create_state(settings, **options):
    return create_request_state(SearchRequest(query="lamp", **options), settings, BundleInfo())


@pytest.mark.parametrize(
    ("request_expand", "variant_expand", "settings_expand", "expected_strategy"),
    [
        (None, None, False, None),
        (None, None, True, "simple"),
        (None, False, True, None),
        (None, "precise", "boost", "precise"),
        (False, "precise", "boost", None),
        ("required", "precise", "boost", "required"),
    ],
)
def test_expansion_comes_from_the_request_then_the_variant_then_the_settings(
    request_expand, variant_expand, settings_expand, expected_strategy
):
    experiment = {"name": "may", "variants": {"all": {"share": 1, "expand": variant_expand}}}
    settings = Settings(expand=settings_expand, experiment=experiment)
    assert create_state(settings, expand=request_expand).expansion_strategy == expected_strategy


@pytest.mark.parametrize(("error", "is_logged"), [(UnavailableError("down"), False), (KeyError("bug"), True)])
def test_optional_stage_is_degraded_by_any_error_and_logs_only_an_unexpected_one(caplog, error, is_logged):
    state = create_state(Settings())
    with state.run_optional_stage("counters", "hexa"):
        raise error
    assert state.degraded == ["counters", "hexa"]
    assert list(state.timings) == ["counters+hexa"]
    assert ("The counters stage failed." in caplog.text) == is_logged
