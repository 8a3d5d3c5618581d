from collections import Counter
from dataclasses import make_dataclass
from datetime import date
from decimal import Decimal
from io import StringIO
from types import SimpleNamespace

import attrs
import pytest
import scrapy
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.change import Body, Comparison, Detection

NOW = 1_741_382_077.25
quick = settings(derandomize=True, deadline=None, database=None)


class Page:
    """Fetched again and again, an hour apart."""

    def __init__(self, version=None):
        self.version = version
        self.now = NOW

    def fetch(self, *batches, requests=(), text="", **options):
        comparison = Comparison(Detection(**options), self.version)
        self.flags = [
            flag for items in batches for flag in comparison.add_items(items, self.now, self.now)
        ]
        for request in requests:
            comparison.add_request(*request)
        comparison.add_body(Body(f"<p>{text}</p>".encode(), "text/html"))
        self.faults = comparison.field_faults(0.5) | comparison.losses(0.5)
        verdict = comparison.finish()
        self.version = verdict.version
        self.now += 3600
        return verdict


class Product(scrapy.Item):
    name = scrapy.Field()
    price = scrapy.Field()


@pytest.fixture
def page():
    return Page()


@pytest.mark.parametrize(
    "item_class",
    [
        dict,
        Product,
        make_dataclass("D", ["name", "price"]),
        attrs.make_class("A", ["name", "price"]),
    ],
)
def test_only_the_previous_version_counts(page, item_class):
    verdicts = [page.fetch([item_class(name="a", price=price)]) for price in (1, 1, 2, 1)]
    assert [verdict.changed for verdict in verdicts] == [False, False, True, True]
    last = verdicts[-1]
    assert (last.items_added, last.items_removed, last.fields) == (1, 1, ("price",))


@quick
@given(st.lists(st.integers(0, 3)), st.lists(st.integers(0, 3)), st.integers(0, 5))
def test_items_are_a_multiset_however_they_are_batched(before, after, cut):
    page = Page()
    page.fetch([{"n": n, "at": page.now} for n in before])
    items = [{"at": page.now, "n": n} for n in after]
    verdict = page.fetch(items[:cut], items[cut:])
    flagged = Counter(n for n, flag in zip(after, page.flags, strict=True) if flag)
    assert flagged == Counter(after) - Counter(before)
    assert verdict.items_removed == (Counter(before) - Counter(after)).total()
    assert verdict.changed == (Counter(before) != Counter(after))


def test_values_of_every_kind_equal_themselves_and_no_other():
    values = [None, True, 1, "1", b"1", Decimal(1), float("nan"), 10**5000, "\ud800", {1}, [1]]
    values += [[], {}, [[1]], [1, 2], [2, 1], [[1], [2]], {1: 1}, date(2020, 1, 1)]
    values += [{"b": [{"c": 1}]}, [{"b": {"c": 1}}], [{"b": 1}, {"c": 1}], [{"b": 1, "c": 1}]]
    for index, value in enumerate(values):
        page = Page()
        page.fetch([{"a": value}] * 2)
        page.fetch([{"a": other} for other in values])
        assert page.flags == [position != index for position in range(len(values))]


def test_auto_compares_items_then_requests_then_text(page):
    page.fetch([{"a": 1}], requests=[(1, 0)], text="1")
    assert not page.fetch([{"a": 1}], requests=[(2, 0)], text="2").changed
    assert page.fetch(requests=[(2, 0), (-3, 0)], text="2").changed
    assert not page.fetch(requests=[(-3, 0), (2, 0), (2, 0)], text="3").changed
    assert page.fetch(requests=[(-3, 0), (2, 1)], text="3").changed
    assert page.fetch(text="3").changed
    assert not page.fetch(text="<b>3</b>").changed
    assert page.fetch(text="4").changed


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("items", [False, False, True]),
        ("text", [False, True, False]),
        ("body", [True, True, False]),
    ],
)
def test_the_mode_decides_what_is_a_change_but_items_are_always_compared(page, mode, expected):
    page.fetch([{"a": 1}], text="1", mode=mode)
    fetches = [(1, "<b>1</b>"), (1, "2"), (2, "2")]
    assert [page.fetch([{"a": a}], text=text, mode=mode).changed for a, text in fetches] == expected
    assert page.flags == [True]


def test_text_is_not_read_when_items_decide():
    reads = []
    comparison = Comparison(Detection(), None)
    comparison.add_body(Body(b"<p>", "text/html", text=lambda: reads.append(1)))
    comparison.add_items([{"a": 1}], NOW, NOW)
    comparison.finish()
    assert reads == []


def test_an_incomparable_item_is_emitted_and_the_text_decides(page):
    page.fetch([{"a": object()}, {"b": 1}], text="1")
    verdict = page.fetch([{"a": object()}, {"b": 1}], text="1")
    assert (page.flags, verdict.changed) == ([True, False], False)
    assert "cannot be compared" in verdict.notes[0]
    assert page.fetch([{"a": object()}, {"b": 1}], text="2").changed


def test_an_item_that_contains_itself_is_compared(page):
    def item(price):
        value = {"price": price}
        value["a"] = value["b"] = [value]
        return value

    assert [page.fetch([item(price)]).changed for price in (1, 1, 2)] == [False, False, True]


class Plain:
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


class Slotted:
    __slots__ = ("hours", "price", "unset")
    __init__ = Plain.__init__


class Both(Slotted):
    pass


@pytest.mark.parametrize("cls", [Plain, Slotted, Both, SimpleNamespace])
def test_a_plain_object_is_compared_by_its_attributes(page, cls):
    def item(price):
        return {"offer": cls(price=[Plain(cents=price)], hours={Plain(day=1)})}

    verdicts = [page.fetch([item(price)]) for price in (1, 1, 2)]
    assert [verdict.changed for verdict in verdicts] == [False, False, True]
    assert (verdicts[-1].fields, verdicts[-1].notes) == (("offer",), ())


def test_the_class_of_a_plain_object_counts(page):
    page.fetch([{"stock": Plain()}])
    assert page.fetch([{"stock": Both()}]).changed


def test_objects_that_all_refer_to_each_other_are_compared(page):
    def item(price):
        shops = [Plain(price=number) for number in (*range(30), price)]
        for shop in shops:
            shop.others = shops
        return {"shops": shops}

    assert [page.fetch([item(price)]).changed for price in (1, 1, 2)] == [False, False, True]
    assert page.fetch([item(2)]).notes == ()


@pytest.mark.parametrize("value", [StringIO("x"), lambda: 1, Plain, ValueError(1), pytest])
def test_an_object_with_more_to_it_than_attributes_is_incomparable(page, value):
    assert "cannot be compared" in page.fetch([{"a": Plain(inner=value)}]).notes[0]


def test_a_graph_of_objects_too_large_to_walk_is_incomparable(page):
    value = Plain()
    for _ in range(40):
        value = Plain(left=value, right=value)
    assert "too many objects" in page.fetch([{"a": value}]).notes[0]


def test_patterns_are_cut_from_every_string_but_not_from_the_item(page):
    def item(hours, name="Oak"):
        text = f"{name}, {hours} hours ago"
        return {"a": text, "b": [text], "c": {text}, "d": [Plain(text=text)]}

    patterns = (r"\d+ hours ago",)
    page.fetch([item(1)], ignore_patterns=patterns)
    same = item(2)
    assert not page.fetch([same], ignore_patterns=patterns).changed
    assert (page.flags, same["b"]) == ([False], ["Oak, 2 hours ago"])
    assert page.fetch([item(3, "Elm")], ignore_patterns=patterns).changed


def test_a_new_pattern_repeats_only_the_items_that_may_have_changed(page):
    page.fetch([{"a": "Oak 1h"}], [{"a": "Elm 1h"}], [{"a": "Ash 1h #1"}])
    batches = [{"a": "Oak 1h"}], [{"a": "Fir 2h"}], [{"a": "Ash 1h #1"}]
    verdict = page.fetch(*batches, ignore_patterns=(r"\dh",))
    assert (verdict.changed, verdict.items_added, page.flags) == (False, 1, [False, True, False])
    items = [{"a": "Oak 3h"}, {"a": "Fir 3h"}, {"a": "Ash 3h #1"}]
    page.fetch(items, ignore_patterns=(r"\dh", r"#\d"))
    assert page.flags == [False] * 3


@pytest.mark.parametrize(
    ("count", "changes", "faults"),
    [
        (8, {"price": 0, "new": "yes"}, {}),
        (8, {"price": "9.99 USD"}, {}),
        (8, {"price": {"amount": 1}}, {}),
        (4, {}, {}),
        (3, {}, {"gone": 5}),
        (8, {"price": None}, {"empty": 8}),
        (20, {"name": ""}, {"empty": 8}),
        (8, {"name": "Log in"}, {"same": 8}),
    ],
)
def test_faults_are_counted_in_items(page, count, changes, faults):
    items = [{"name": f"Item {number}", "price": number} for number in range(20)]
    page.fetch(items[:8])
    page.fetch([item | changes for item in items[:count]])
    assert {fault.kind: number for fault, number in page.faults.items()} == faults


@pytest.mark.parametrize("rest", [{}, {"price": None}], ids=["left out", "blank"])
def test_an_emptied_field_is_a_fault_although_an_item_of_another_shape_goes_too(page, rest):
    lamp = {"type": "product", "name": "Lamp", "colour": "red"}
    page.fetch([lamp | {"price": 5}, {"type": "tier", "from": 5}])
    page.fetch([lamp | rest])
    assert [(fault.kind, number) for fault, number in page.faults.items()] == [("empty", 1)]


def test_a_field_that_goes_with_its_only_item_is_no_fault(page):
    page.fetch([{"name": "Lamp", "price": 5}, {"name": "Vase", "price": 6, "badge": "new"}])
    page.fetch([{"name": "Lamp", "price": 7}])
    assert not page.faults


def test_digests_of_items_leave_out_scrape_times_and_the_url():
    def digests(url, now, price=1):
        comparison = Comparison(Detection(), None)
        comparison.add_items([{"url": url, "at": now, "price": price}], now, now)
        return comparison.item_digests(url)

    assert digests("/a", NOW) == digests("/b", NOW + 9) != digests("/b", NOW, price=2)


def test_ignored_parameters_are_cut_from_the_urls_in_items(page):
    page.fetch([{"url": "http://a/b?qid=1"}])
    for qid in (1, 2):
        page.fetch([{"url": f"http://a/b?qid={qid}"}], ignore_params=("qid",))
        assert page.flags == [False]


def test_a_comparison_says_what_there_is_and_was(page):
    page.fetch([{"a": 1}])
    comparison = Comparison(Detection(), page.version)
    comparison.add_request(1, 0)
    assert (comparison.had_items, comparison.has_items) == (True, False)
    assert (comparison.had_requests, comparison.has_requests) == (False, True)


def test_a_nested_scrape_time_is_ignored_and_noted(page):
    for _ in range(3):
        verdict = page.fetch([{"offers": [{"price": 1, "seen": [page.now]}]}])
    assert (page.flags, verdict.changed) == ([False], False)
    assert "'offers.seen'" in verdict.notes[0]


def test_a_time_that_matched_the_clock_once_is_compared_for_good(page):
    page.fetch([{"published": NOW, "at": page.now}])
    assert not page.fetch([{"published": NOW, "at": page.now}]).changed
    assert page.flags == [False]
    page.fetch([])
    page.fetch([{"published": page.now, "at": page.now}])
    assert page.fetch([{"published": page.now, "at": page.now}]).fields == ("published",)


def test_one_old_time_in_a_list_shows_that_the_field_is_no_scrape_time(page):
    page.fetch([{"id": 1, "edited": NOW}, {"id": 2, "edited": NOW}])
    page.fetch([{"id": 1, "edited": page.now}, {"id": 2, "edited": NOW}])
    assert page.flags == [True, False]


@pytest.mark.parametrize(("name", "changed"), [("views", False), ("s.views", False), ("x.s", True)])
def test_fields_are_ignored_by_name_or_path(page, name, changed):
    page.fetch([{"s": [{"views": 1}], "a": 1}], ignore_fields=(name,))
    assert page.fetch([{"s": [{"views": 2}], "a": 1}], ignore_fields=(name,)).changed == changed


def test_new_settings_rebase_and_flag_only_items_that_may_have_changed(page):
    page.fetch([{"price": 1, "noise": {"n": 1}}, {"price": 2, "noise": {"n": 1}}])
    items = [{"price": 1, "noise": {"n": 2}}, {"price": 3, "noise": {"n": 2}}]
    verdict = page.fetch(items, ignore_fields=("noise",))
    assert (verdict.rebased, verdict.changed, page.flags) == (True, False, [False, True])
    assert page.fetch(items).rebased
    assert page.flags == [True, True]
    assert page.fetch(items, mode="text").rebased
    assert page.flags == [False, False]


def test_a_version_of_one_small_item_is_compact(page):
    assert len(page.fetch([dict.fromkeys("abcde", "x" * 1000)]).version) <= 64


def test_a_cut_version_is_a_rebase_with_a_note(page):
    version = page.fetch([{"a": 1}]).version
    for length in range(len(version)):
        page.version = version[:length]
        verdict = page.fetch([{"a": 1}])
        assert (verdict.rebased, verdict.changed, page.flags) == (True, False, [True])
        assert "unreadable" in verdict.notes[0]


@quick
@given(st.integers(0, 30), st.binary(min_size=1, max_size=4))
def test_a_damaged_version_never_withholds_a_changed_item(start, damage):
    page = Page()
    version = page.fetch([{"a": 1, "at": page.now}]).version
    page.version = version[:start] + damage + version[start + len(damage) :]
    page.fetch([{"a": 2, "at": page.now}])
    assert page.flags == [True]
