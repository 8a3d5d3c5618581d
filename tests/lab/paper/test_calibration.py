import numpy as np
import pytest

from scrapy_fedfresh.lab.paper import calibration, web
from scrapy_fedfresh.lab.paper.calibration import HEURISTICS, calibrate, run_heuristic
from scrapy_fedfresh.lab.paper.tally import total


@pytest.fixture(scope="module")
def sites():
    return [web.make_site(1, number, 100, 4) for number in range(4)]


def test_the_budget_makes_the_heuristics_as_fresh_as_in_the_paper(sites):
    interval_s = calibrate(sites)
    scores = [total(run_heuristic(m, sites, interval_s)).measures["freshness"] for m in HEURISTICS]
    assert np.mean(scores) == pytest.approx(0.61, abs=calibration.TOLERANCE)


def test_a_freshness_that_no_budget_gives_is_approached(sites, monkeypatch):
    usual_s = calibrate(sites[:1])
    monkeypatch.setattr(calibration, "FRESHNESS", 0)
    assert usual_s < calibrate(sites[:1]) < np.inf
