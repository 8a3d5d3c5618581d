import pytest

from tests.harness.daily import Daily


@pytest.fixture
def daily(project):
    return Daily(project)
