import pytest

from tests.support.api_client import open_demo_api_client


@pytest.fixture(scope="module", params=["embedded", "servers"])
def demo_client(request):
    with open_demo_api_client(request) as api_client:
        yield api_client
