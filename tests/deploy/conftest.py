import pytest

from browsers import chromium


@pytest.fixture(scope="session")
def browser():
    with chromium() as driver:
        yield driver
