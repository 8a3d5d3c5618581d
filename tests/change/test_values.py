import os
import subprocess
import sys
from datetime import UTC, datetime

from scrapy_fedfresh.change import Detection, argument_digest

NOW = 1_741_382_077.25


def digest(value, now=NOW, **options):
    return argument_digest(Detection(**options), value, now)


def test_arguments_differ_by_value_and_not_by_key_order():
    assert digest({"a": 1, "b": {"c": 2}}) == digest({"b": {"c": 2}, "a": 1})
    assert len({digest(value) for value in ({"a": 1}, {"a": 2}, {"b": 1}, {}, 1, [1], None)}) == 7


def test_ignored_fields_and_precise_scrape_times_are_left_out():
    def arguments(now):
        return {"item": {"price": 5, "at": now - 2, "token": str(now) + "x"}}

    later = NOW + 999
    options = {"ignore_fields": ("token",)}
    assert digest(arguments(NOW), **options) == digest(arguments(later), later, **options)


def test_todays_date_is_an_argument_like_any_other():
    today = datetime.fromtimestamp(NOW, UTC).date()
    assert digest({"day": today}) == digest({"day": today}, NOW + 10**6) != digest({})


def test_what_cannot_be_compared_does_not_hide_the_rest():
    def arguments(price):
        value = {"price": price, "loader": object()}
        value["self"] = value
        return value

    assert digest(arguments(1)) == digest(arguments(1)) != digest(arguments(2))


def test_the_digest_is_the_same_in_another_process():
    code = (
        "from scrapy_fedfresh.change import *;"
        "print(argument_digest(Detection(), {'tags': set('abcdef')}, 0))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": "7"}
    )
    assert int(output) == digest({"tags": set("abcdef")}) < 2**32


def test_patterns_are_cut_from_arguments():
    options = {"ignore_patterns": (r"\d+ views",)}
    assert digest({"a": "Oak, 1 views"}, **options) == digest({"a": "Oak, 2 views"}, **options)
    assert digest({"a": "Oak, 1 views"}, **options) != digest({"a": "Elm, 1 views"}, **options)
