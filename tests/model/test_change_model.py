import msgpack
import numpy as np
import pytest

from scrapy_fedfresh.graph.pages import PAGE
from scrapy_fedfresh.model import network
from scrapy_fedfresh.model.change_model import ChangeModel, Parts
from scrapy_fedfresh.model.merging import Changes
from scrapy_fedfresh.model.network import FEATURES
from scrapy_fedfresh.model.network.training import EXAMPLE
from scrapy_fedfresh.storage.schema import MODEL

DAY_S = 86_400.0


class Site:
    """200 pages in two sections, all fetched once a day unless a test says otherwise."""

    def __init__(self, **parts):
        self.rng = np.random.default_rng(0)
        self.model = ChangeModel(self.rng, Parts(**parts))
        self.model.scale_s = DAY_S
        self.pages = np.zeros(200, PAGE)
        self.pages["key"], self.pages["section"] = np.arange(200), np.arange(200) // 100
        self.now = 0.0

    def fetch(self, rows, changed, modified_at=0.0):
        pages = self.pages[rows]
        changed, at, modified_at = (
            np.broadcast_to(x, len(pages)) for x in (changed, self.now, modified_at)
        )
        self.model.observe(pages, changed, at, modified_at)
        self.model.train()
        self.pages[rows] = pages

    def live(self, days, chance):
        for _ in range(days):
            self.now += DAY_S
            changed = self.rng.random(200) < chance
            for rows in (slice(0, None, 2), slice(1, None, 2)):
                self.fetch(rows, changed[rows])

    def scores(self, later_s=DAY_S):
        return self.model.score(self.pages, np.ones(200), self.now + later_s)


def test_a_new_page_takes_after_its_section():
    site = Site()
    site.live(30, np.repeat([0.4, 0.01], 100))
    for column in ("changes", "exposure_s", "recent_changes", "recent_exposure_s"):
        site.pages[column][[0, 199]] = 0
    rate_per_s = site.scores().rate_per_s
    assert rate_per_s[0] > 10 * rate_per_s[199]


def test_one_change_counts_for_more_on_a_site_whose_pages_differ():
    rises = []
    for chance in (np.full(200, 0.05), np.tile([0.5] + [0] * 9, 20)):
        site = Site(network=False)
        site.live(60, chance)
        quiet = np.argmin(site.pages["changes"])
        before = site.scores().rate_per_s[quiet]
        site.live(1, np.where(np.arange(200) == quiet, 1, chance))
        rises.append(site.scores().rate_per_s[quiet] / before)
    assert rises[1] > 2 * rises[0]


def test_a_page_that_wakes_up_or_goes_quiet_is_followed():
    site = Site()
    chance = np.tile([0.6, 0.0], 100)
    site.live(80, chance)
    chance[:2] = 0.0, 0.6
    site.live(60, chance)
    rate_per_s = site.scores().rate_per_s
    assert rate_per_s[1] > rate_per_s[0]


def test_a_few_changed_pages_make_their_neighbours_suspect():
    stale = {}
    for neighbours in (True, False):
        site = Site(neighbours=neighbours, network=False)
        for day in range(40):
            site.live(1, 0.7 if day % 15 == 7 else 0.002)
        site.now += DAY_S / 4
        site.fetch(slice(8), True)
        assert site.model.surprised
        stale[neighbours] = 1 - site.scores(0).fresh[8:].mean()
    assert stale[True] > 0.3
    assert stale[False] < 0.03


def test_last_modified_shows_the_hour_that_daily_fetches_cannot():
    site = Site()
    for _ in range(15):
        site.now += DAY_S
        site.fetch(slice(None), site.rng.random(200) < 0.3, site.now - DAY_S + 9.5 * 3600)
    by_hour = site.model.activity.week(0).reshape(7, 24, -1).mean(axis=(0, 2))
    assert by_hour[9] / 24 > 0.7


def test_a_restored_model_gives_the_same_scores():
    site = Site()
    site.live(20, np.linspace(0, 0.6, 200))
    before, state = site.scores(), msgpack.packb(MODEL.encode(site.model.dump()))
    site.model = ChangeModel(site.rng, Parts())
    site.model.restore(MODEL.decode(msgpack.unpackb(state)))
    site.model.evidence.count(site.pages)
    np.testing.assert_allclose(site.scores().value_s, before.value_s, rtol=1e-4)


def test_a_stored_model_with_another_network_keeps_its_evidence():
    site = Site()
    site.live(20, np.linspace(0, 0.6, 200))
    blank = np.zeros(2 * 3 + 4 * 2, "<f4").tobytes()
    other = {"features": ["depth"], "widths": [1, 3, 2], "weights": blank, "shared": blank}
    stored = MODEL.encode(site.model.dump())
    model = ChangeModel(np.random.default_rng(), Parts())
    model.restore(MODEL.decode(stored | other), recount=False)
    assert model.weights.shape == site.model.weights.shape
    assert model.evidence.dump() == stored["evidence"]


def test_scoring_unknown_pages_changes_nothing():
    site = Site()
    site.live(5, np.linspace(0, 0.6, 200))
    site.model.trust.hear(np.array([1], np.uint32), np.ones(1))
    before, pages = site.model.dump(), site.pages.copy()
    for name in "host", "section", "source":
        pages[name] = np.arange(len(pages))
    at = pages["fetched_at"].max() + 60
    site.model.fresh(pages, site.model.score(pages, np.ones(len(pages)), at), at)
    assert site.model.dump() == before


def test_a_crawl_corrects_the_shared_weights_and_leaves_them_as_they_were():
    site = Site()
    site.live(20, np.linspace(0, 0.6, 200))
    model, weights = site.model, site.model.weights
    assert (model.shared == network.initial_weights()).all()
    assert (weights != model.shared).any()
    model.adopt(model.shared)
    assert (model.weights == weights).all()


def test_an_update_fits_the_revisits_and_holds_nothing_of_the_local_correction():
    updates = []
    for shift in (0, 1):
        site = Site()
        site.live(5, np.linspace(0, 0.6, 200))
        site.model.weights = site.model.weights + shift
        updates.append(site.model.update())
    (delta, examples, regret), (other, *_) = updates
    assert (delta == other).all()
    assert examples == 1000
    assert regret > 0


@pytest.mark.parametrize(("learned", "kept"), [(0.1, 0.8), (0.35, 0.7), (0.7, 0.7)])
def test_a_correction_outlives_a_round_as_far_as_the_federation_has_not_learned_it(learned, kept):
    def biased(log_factor):
        weights = network.initial_weights()
        network.layers(weights)[-1][1][0] = log_factor
        return weights

    model = Site().model
    examples = np.zeros(1000, EXAMPLE)
    examples["hazard"], examples["changed"] = 0.11, np.arange(1000) < 200
    model.trainer.remember(examples)
    model.weights = biased(0.7)
    assert model.consider(biased(learned))
    assert model.weights == pytest.approx(biased(kept))


def test_doubt_falls_with_the_revisits_of_the_page_its_section_and_its_host():
    site = Site()
    for _ in range(9):
        site.now += DAY_S
        site.fetch(slice(50), False)
    site.pages["host"][199] = 1
    site.fetch([0, 50, 100, 199], False)
    doubts = site.model.trainer.newest(4)["features"][:, FEATURES.index("page_doubt") :]
    assert (doubts < 1).tolist() == [[1, 1, 1], [0, 1, 1], [0, 0, 1], [0, 0, 0]]


def test_workers_keep_what_each_has_learned_of_its_own_hosts():
    sites = Site(), Site()
    stored = sites[0].model.dump()
    for number, (site, chance) in enumerate(zip(sites, (0.5, 0.01), strict=True), 1):
        site.pages["host"] = number
        site.pages["section"] += 2 * number
        changes = Changes(site.model)
        site.live(20, chance)
        stored = changes.onto(stored)

    merged = ChangeModel(np.random.default_rng(0), Parts())
    merged.restore(stored, recount=False)
    assert {host for host, *_ in merged.activity.dump()} == {1, 2}
    for site in sites:
        ours, theirs = (x.evidence.rates(site.pages, DAY_S, site.now) for x in (site.model, merged))
        assert theirs.page == pytest.approx(ours.page)
