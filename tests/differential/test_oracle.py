"""The oracle allows the delays that the add-on may take, and no longer ones."""

from dataclasses import replace

import pytest

from scrapy_fedfresh.storage.holds import Hold
from tests.differential import rule
from tests.differential.copies import Copies
from tests.differential.fetched import LastFetched
from tests.differential.oracle import judge
from tests.differential.runner import Emitted, Gone, Round, Run
from tests.differential.scenario import Day, Scenario
from tests.differential.shop import Product, Shop
from tests.differential.site import Hit

PATH = "/product/1"
CHEAP, DEAR, NOT_FOUND = (
    Emitted({"type": "product", "id": "1"} | fields, PATH)
    for fields in ({"price": 1}, {"price": 2}, {"status": 404})
)
GONE = Gone(PATH)


def day(stock, tested, answer="page", *, edited=True, fault=None):
    """One product's day. With no *answer*, the home page has no link to it."""
    hits = [Hit("GET", "/", 200, "page", (PATH,) if answer else ())]
    if answer:
        hits.append(Hit("GET", PATH, int(answer) if answer.isdigit() else 200, answer, ()))
    stock, tested = (Run(hits, events, ending="finished") for events in (stock, tested))
    return Round(Day(1, None, ["an edit"] * edited, fault), "daily", tested, stock, stock)


def differences(*later_days, options=()):
    scenario = replace(Scenario.draw(0), options=frozenset(options))
    found = judge(scenario, [day([CHEAP], [CHEAP]), *later_days])
    return [(difference.round, difference.kind) for difference in found]


def test_an_item_is_emitted_when_it_changes_and_only_then():
    assert differences(day([DEAR], [DEAR]), day([DEAR], [], edited=False)) == []
    assert differences(day([DEAR], [])) == [(1, "missing")]
    assert differences(day([DEAR], [DEAR]), day([CHEAP], [])) == [(2, "missing")]
    assert differences(day([CHEAP], [CHEAP], edited=False)) == [(1, "repeat")]


def test_an_item_that_stock_lacks_is_extra():
    assert differences(day([DEAR], [CHEAP, DEAR])) == [(1, "extra")]
    assert differences(day([DEAR], [DEAR, DEAR])) == [(1, "extra")]
    assert differences(day([], [DEAR, GONE], None)) == [(1, "extra")]


def test_a_fault_delays_an_item_until_the_next_clean_day():
    failing = day([DEAR], [], fault="pipeline")
    assert differences(failing, day([DEAR], [DEAR], edited=False)) == []
    assert differences(failing, day([DEAR], [], edited=False)) == [(2, "missing")]


def test_the_item_for_a_404_may_wait_for_the_second_one():
    silent = day([NOT_FOUND], [], "404")
    assert differences(silent, day([NOT_FOUND], [NOT_FOUND, GONE], "404")) == []
    assert differences(silent, silent) == [(2, "missing")]


@pytest.mark.parametrize(("answer", "visits"), [(None, 1), ("410", 1), ("404", 2), ("home", 2)])
def test_a_removed_page_is_gone_in_time(answer, visits):
    silent = day([], [], answer)
    assert differences(*[silent] * (visits - 1), day([], [GONE], answer)) == []
    assert differences(*[silent] * visits) == [(visits, "kept")]


def test_a_live_page_is_not_gone():
    assert differences(day([CHEAP], [GONE, CHEAP])) == [(1, "gone")]


def test_a_page_that_returns_is_emitted_again():
    assert differences(day([], [GONE], "410"), day([CHEAP], [])) == [(2, "missing")]


def test_a_full_run_emits_every_item():
    assert differences(replace(day([CHEAP], []), kind="full")) == [(1, "missing")]


def test_only_keep_allows_an_unlinked_page_to_stay():
    unlinked = day([], [DEAR], None)
    assert differences(unlinked) == [(1, "extra"), (1, "kept")]
    assert differences(unlinked, options=["keep"]) == []


def test_stock_is_shown_a_page_as_it_was_last_fetched_unless_it_was_due():
    days = [
        Day(n, Shop({}, {1: Product(1, price, "a")}), [], None) for n, price in enumerate((1, 2))
    ]
    fetch = [Hit("GET", PATH, 200, "page", ())]
    last_fetched = LastFetched(replace(Scenario.draw(0), options=frozenset()))
    last_fetched.note(days[0], fetch)
    last_fetched.note(days[1], [Hit("GET", PATH, 500, "fault", ())])
    assert last_fetched.outdated(days[1], all_due=False) == {PATH: days[0].shop.products[1]}
    assert last_fetched.outdated(days[1], all_due=True) == {}
    last_fetched.note(days[1], fetch)
    assert last_fetched.outdated(days[1], all_due=False) == {}


def products(count, **fields):
    return {
        f"product|{n}": {"type": "product", "id": str(n), "name": f"P{n}"} | fields
        for n in range(count)
    }


@pytest.mark.parametrize(
    ("before", "after", "is_held"),
    [
        (products(19), products(9), True),
        (products(20), products(10), False),
        (products(12), products(3), False),
        (products(4), {}, True),
        (products(3), {}, False),
        (products(10), {f"new {key}": x for key, x in products(10).items()}, False),
        (products(10), products(10, name=""), True),
        (products(10), products(10, name="Log in"), True),
        (products(10, price="2"), products(10, price="1"), False),
    ],
)
def test_the_rule_for_holds(before, after, is_held):
    assert rule.allows_hold(before, after) == rule.requires_hold(before, after) == is_held


def hold_differences(stock, table, *, fault, emits=()):
    """Judge a day with a hold, which follows one with ten sound products."""

    def run(items, **more):
        return Run(
            [], [Emitted(x, f"/product/{x['id']}") for x in items], ending="finished", **more
        )

    good, hold = products(10), Hold("pages", "empty", "host")
    sound = run(good.values(), copies=Copies(good, [], good))
    tested = run(emits, copies=Copies(table, [], table), holds=[hold])
    rounds = [
        Round(Day(0, None, [], None), "daily", sound, sound, sound),
        Round(Day(1, None, [], fault), "daily", tested, run(stock.values()), sound),
    ]
    return {x.kind for x in judge(replace(Scenario.draw(0), options=frozenset()), rounds)}


def test_a_hold_is_right_only_if_it_is_called_for_and_keeps_the_table():
    good, blank = products(10), products(10, name="")
    assert hold_differences(blank, good, fault="blanked") == set()
    assert hold_differences(good, good, fault="held") == {"false hold"}
    assert hold_differences(blank, blank, fault="blanked") == {"table"}
    assert hold_differences(blank, products(9), fault="blanked") == {"table"}
    assert hold_differences(blank, good, fault="blanked", emits=blank.values()) == {"leak"}
