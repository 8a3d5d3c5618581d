import pytest

from tests.kills.trial import run_trial

pytestmark = pytest.mark.crawl


@pytest.mark.parametrize("seed", [2, 1], ids=["sqlite", "redis"])
def test_every_copy_equals_the_site_after_kills_in_runs_in_a_hold_and_in_its_approval(
    tmp_path, seed
):
    outcome = run_trial(tmp_path / "trial", seed, kills=3)
    assert "3 kills, 1 more in a hold and 1 in its approval" in outcome
