import pytest

from tests.kills.trial import run_trial

pytestmark = pytest.mark.crawl


@pytest.mark.parametrize("seed", [2, 1], ids=["sqlite", "redis"])
def test_every_copy_equals_the_site_after_a_few_kills(tmp_path, seed):
    assert "3 kills" in run_trial(tmp_path / "trial", seed, kills=3)
