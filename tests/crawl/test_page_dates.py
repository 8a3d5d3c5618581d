import random
from email.utils import formatdate

import pytest
from scrapy.http import Response

from scrapy_fedfresh.crawl.responses.page_dates import stated_date
from scrapy_fedfresh.dates import DAY_S, format_time, parse_time

NOW = parse_time("2026-03-10T12:00:30Z")
TEXT = "2026-03-01T09:30:15Z"
AT = parse_time(TEXT)
MARKUP = [
    '<script type="application/ld+json">{"@type": "Article", "dateModified" : "%s"}</script>',
    '<script>push("{\\"datePublished\\":\\"%s\\"}")</script>',
    '<meta property="article:modified_time" content="%s">',
    "<meta content='%s' property='article:published_time'/>",
    '<time class="x" itemprop="dateModified"\n datetime="%s">March</time>',
    "<meta itemprop=datePublished content=%s>",
]


def read(body="", **times):
    headers = {name.replace("_", "-"): formatdate(at, usegmt=True) for name, at in times.items()}
    return stated_date(Response("http://a.example/", headers=headers, body=body.encode()), NOW)


@pytest.mark.parametrize("markup", MARKUP)
def test_a_date_is_found_in_each_kind_of_markup(markup):
    assert read(f"<html><p>Text</p>{markup % TEXT}</html>") == AT


def test_the_page_s_own_word_on_a_change_beats_the_header_and_that_beats_publication():
    assert read(MARKUP[0] % TEXT, Last_Modified=AT + 99) == AT
    assert read(MARKUP[1] % TEXT, Last_Modified=AT + 99) == AT + 99
    assert read(MARKUP[1] % TEXT, Last_Modified=NOW) == AT


def test_a_list_has_the_date_of_its_newest_entry():
    assert read("".join(MARKUP[4] % format_time(AT - n * DAY_S) for n in (2, 0, 1))) == AT


@pytest.mark.parametrize("at", [NOW + DAY_S, NOW, NOW - 1, parse_time("1985-01-01"), 0])
def test_the_future_the_time_of_the_fetch_and_times_before_the_web_are_no_dates(at):
    assert read(MARKUP[0] % format_time(at), Last_Modified=at) == 0


def test_the_time_of_the_response_is_no_date_on_a_slow_clock_either():
    assert read(Last_Modified=NOW - 600, Date=NOW - 600) == 0


@pytest.mark.parametrize("text", ["2026-03-10", "2025", "01/02/2026", "soon"])
def test_today_and_what_is_unclear_are_no_dates(text):
    assert read(MARKUP[0] % text) == 0


@pytest.mark.parametrize("text", ["2026-03-01", "2026-03-01T09:30:15"])
def test_a_date_without_a_time_or_a_zone_falls_on_an_hour_of_its_day(text):
    at = read(MARKUP[0] % text)
    assert (at % 3600, at // DAY_S) == (0, AT // DAY_S)


def test_a_name_in_running_text_takes_no_date_from_the_tag_before():
    assert read(f'<time datetime="{TEXT}">Set dateModified to it</time>') == 0


def test_damaged_markup_gives_a_past_date_or_none():
    rng = random.Random(1)
    for _ in range(2000):
        body = list(rng.choice(MARKUP) % TEXT)
        for _ in range(rng.randint(1, 4)):
            body[rng.randrange(len(body))] = rng.choice(["", *'<>"\\:=-+ 09\x00é'])
        at = read("".join(body))
        assert at == 0 or parse_time("1991-01-01") <= at < NOW
