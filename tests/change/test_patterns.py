import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.change import Detection
from scrapy_fedfresh.change.patterns import patterns_for


@pytest.mark.parametrize(
    ("template", "noise"),
    [
        ("Oak chair, {price} EUR. Posted {noise} ago", ["2 hours", "3 hours", "a day"]),
        ("Now {price} EUR and seen {noise} times", [9, 10, 345]),
        ("Only {price} EUR\nServed at {noise} today", ["12:00:01", "12:00:07", "9:30:00"]),
        ("{price} EUR (request={noise})", ["9f3a", "77bc", "abcd"]),
    ],
)
def test_the_patterns_cut_later_noise_too_and_keep_the_price(template, noise):
    first, second, third = (template.format(price=5, noise=each) for each in noise)
    cut = Detection(ignore_patterns=tuple(patterns_for(first, second))).cut
    assert cut(first) == cut(third) != cut(template.format(price=6, noise=noise[2]))


@pytest.mark.parametrize(
    ("old", "new"), [("5", "6"), ("$5.10", "$6.10"), ("Oak chair", "Elm chair"), ("a 1", "a 1 b")]
)
def test_bare_numbers_and_other_words_get_no_pattern(old, new):
    assert patterns_for(old, new) == []


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["ab", " ", "\n", "(", "\\", "7", "#", "#"]), max_size=9))
def test_any_patterns_that_are_found_make_the_texts_equal(pieces):
    old, new = ("".join(pieces).replace("#", number) for number in ("1", "23"))
    detection = Detection(ignore_patterns=tuple(patterns_for(old, new)))
    assert not detection.cuts or detection.cut(old) == detection.cut(new)
