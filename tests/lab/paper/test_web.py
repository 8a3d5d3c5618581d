import numpy as np
import pytest

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab.paper import web


@pytest.fixture(scope="module")
def sites():
    return [web.make_site(1, number, 200, 4) for number in range(12)]


def test_a_site_depends_on_its_seed_and_number_alone():
    first, again, *others = (web.make_site(*key, 50, 2) for key in [(1, 0), (1, 0), (2, 0), (1, 1)])
    assert first.trace.died_at.tolist() == again.trace.died_at.tolist()
    assert first.trace.change_at.tolist() == again.trace.change_at.tolist()
    assert all(other.trace.died_at.tolist() != first.trace.died_at.tolist() for other in others)


def test_about_eight_percent_of_pages_come_and_go_each_day(sites):
    page_days = sum(site.trace.live_s for site in sites) / DAY_S
    born = sum((site.trace.born_at > web.START).sum() for site in sites)
    died = sum((site.trace.died_at < site.trace.end).sum() for site in sites)
    assert [born / page_days, died / page_days] == pytest.approx([0.08, 0.08], abs=0.012)


def test_every_live_page_can_be_reached_and_no_unborn_one(sites):
    site, now = sites[0], web.START + 10 * DAY_S
    reached = {web.HOME}
    for _ in range(3):
        reached |= {link for page in reached for link in site.links(page, now).tolist()}
    born = site.trace.born_at <= now
    assert set(np.flatnonzero(born & (site.trace.died_at > now))) <= reached
    assert reached <= set(np.flatnonzero(born))


def test_a_page_changes_whenever_its_links_do(sites):
    site = sites[0]
    trace, early, late = site.trace, web.START + DAY_S, web.START + 4 * DAY_S
    pages = range(len(trace.urls))
    relinked = {p for p in pages if set(site.links(p, early)) != set(site.links(p, late))}
    assert relinked
    assert relinked <= set(trace.change_page[(trace.change_at > early) & (trace.change_at <= late)])


def test_sections_are_steady_or_keep_to_hours_or_change_together(monkeypatch):
    monkeypatch.setattr(web, "MEDIAN_GAP_S", DAY_S)
    monkeypatch.setattr(web, "SITE_SIGMA", 0)
    monkeypatch.setattr(web, "TURNOVER_PER_S", 0.08 / web.WEEK_S)
    trace = web.make_site(1, 0, 500, 4).trace
    sections, habits = {}, set()
    for page, at in zip(trace.change_page, trace.change_at, strict=True):
        section, _, name = trace.urls[page].rpartition("/")
        if name:
            sections.setdefault(section, []).append(at)
    for at in map(np.array, sections.values()):
        if np.ptp(at % DAY_S) <= web.RHYTHM_WINDOW_S:
            habits.add(web.Habit.RHYTHMIC)
        elif np.median(np.diff(at)) < np.mean(np.diff(at)) / 5:
            habits.add(web.Habit.BURSTY)
        else:
            habits.add(web.Habit.POISSON)
    assert habits == set(web.Habit)
    assert len(set(trace.change_page)) / len(trace.urls) == pytest.approx(0.5, abs=0.08)
