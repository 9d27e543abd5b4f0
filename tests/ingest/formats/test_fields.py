import pytest

from tests.support.log_files import TIMESTAMP_MS
from trailrank.ingest.formats.fields import derive_search_id


@pytest.mark.parametrize(
    ("user_id", "expected_id"), [("ann", "3a5a99ecf6883773c249896d"), ("", "0bcba75bb55088879a89055b")]
)
def test_derive_search_id_matches_the_ids_in_existing_graphs(user_id, expected_id):
    assert derive_search_id(TIMESTAMP_MS, user_id, "tab", "lamp") == expected_id
