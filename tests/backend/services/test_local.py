import pytest

from trailrank.backend.services.connection import open_local_services
from trailrank.core.errors import InputError
from trailrank.core.settings import Settings


def test_services_reject_a_variant_with_an_unknown_ranker(tmp_path):
    settings = Settings(data=tmp_path, experiment={"name": "may", "variants": {"new": {"share": 1, "ranker": "best"}}})
    with pytest.raises(InputError, match=r"variants\.new\.ranker is 'best'"), open_local_services(settings):
        pass
