import secrets
from contextlib import closing

import pytest

from tests.knowledge.sample_data import JAGUAR_CATALOG
from trailrank.backend.stores import open_index
from trailrank.core.settings import Settings


@pytest.fixture(scope="module", params=["tantivy", "opensearch", "elasticsearch"])
def jaguar_index(request, tmp_path_factory):
    """Each kind of index, filled with `JAGUAR_CATALOG`. A module's tests share it, so they must not write to it."""
    index_url = None if request.param == "tantivy" else request.getfixturevalue(request.param).url
    settings = Settings(data=tmp_path_factory.mktemp("data"), index_url=index_url, index_name=secrets.token_hex(6))
    with closing(open_index(settings)) as index:
        index.upsert(JAGUAR_CATALOG)
        yield index
