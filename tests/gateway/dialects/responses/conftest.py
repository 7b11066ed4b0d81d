import pytest

from tests.support.responses import serve_responses


@pytest.fixture(scope="session")
def api():
    with serve_responses() as api:
        yield api
