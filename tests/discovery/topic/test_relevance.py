import random
import zlib
from itertools import compress

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy import Request
from scrapy.http import HtmlResponse, Response, TextResponse

from scrapy_fedfresh.discovery.topic.relevance import Relevance, link_score
from scrapy_fedfresh.errors import StateError

SITE = "http://site.test"
SKY = ["telescope", "galaxy", "nebula", "comet", "orbit", "planet", "eclipse", "quasar"]
FOOD = ["butter", "flour", "garlic", "saucepan", "pastry", "onion", "pepper", "recipe"]
SPORT = ["referee", "goalkeeper", "stadium", "penalty", "league", "striker", "trophy", "coach"]
PLAIN_MENU = '<div><a href="/">Home</a> <a href="/sky">Astronomy</a> <a href="/f">Food</a></div>'


def page(body, path="/", title=""):
    html = f"<html><head><title>{title}</title></head><body>{body}</body></html>"
    return HtmlResponse(SITE + path, body=html, encoding="utf-8")


def article(words, number, extra="", menu=PLAIN_MENU):
    a, b, c, d, e = random.Random(number).sample(words, 5)
    text = f"This article describes the {a} and the {b} {extra}. Every {c} has a {d} with its {e}."
    return page(f"{menu}<p>{text}</p>", f"/p/{number}", f"Page {number}")


def on_topic(relevance, response, learn=True):
    return relevance.read(response, learn=learn).score >= 0.5


def taught(keywords, examples):
    relevance = Relevance(keywords, None)
    for number in range(examples):
        relevance.learn_example(f"example {number}", article(SKY, 100 + number))
    return relevance


@pytest.mark.parametrize("order", ["mixed", "topic first", "topic last"])
@pytest.mark.parametrize(
    ("keywords", "examples"), [(["astronomy"], 0), ([], 2), (["astronomy"], 2)]
)
def test_a_small_site_is_sorted_from_its_first_page(keywords, examples, order):
    relevance, topics = taught(keywords, examples), [SKY, FOOD, SPORT] * 7
    if order != "mixed":
        topics.sort(key=lambda words: words is SKY, reverse=order == "topic first")
    assert not on_topic(relevance, page(f"{PLAIN_MENU}<p>Welcome to our magazine</p>"))
    verdicts = [
        on_topic(relevance, article(words, number, "in astronomy" * (words is SKY)))
        for number, words in enumerate(topics)
    ]
    assert all(compress(verdicts, [words is SKY for words in topics]))
    # Until a few pages have shown the site's stock phrases, they liken any page to the examples.
    assert sum(verdicts) - topics.count(SKY) <= (3 if examples else 0)


@pytest.mark.parametrize(("keywords", "examples"), [(["astronomy"], 0), ([], 2)])
def test_a_site_that_is_all_on_the_topic_stays_so(keywords, examples):
    relevance = taught(keywords, examples)
    relevance.read(page("Welcome"), learn=True)
    assert all(on_topic(relevance, article(SKY, n, "in astronomy")) for n in range(300))


def test_pages_with_the_keyword_teach_the_topics_other_words():
    relevance = Relevance(["astronomy"], None)
    assert not on_topic(relevance, article(SKY, 50), learn=False)
    for number, words in enumerate([SKY, FOOD, SPORT] * 5):
        relevance.read(article(words, number, "in astronomy" * (words is SKY)), learn=True)
    assert on_topic(relevance, article(SKY, 50))
    assert not on_topic(relevance, article(FOOD, 51))


@pytest.mark.parametrize(
    "menu", [PLAIN_MENU, "<nav>Astronomy</nav>", "<footer>Astronomy and more</footer>"]
)
def test_a_menu_does_not_make_even_the_first_page_relevant(menu):
    assert not on_topic(Relevance(["astronomy"], None), article(FOOD, 0, menu=menu))


def test_a_sites_name_soon_stops_counting():
    relevance = Relevance(["astronomy"], None)
    verdicts = [
        on_topic(relevance, page(f"<h1>Astronomy Club</h1> {word}", title=f"{word} | Astronomy"))
        for word in FOOD
    ]
    assert not any(verdicts[2:])
    assert on_topic(relevance, page("<h1>Astronomy Club</h1> A talk on astronomy today"))


def test_a_list_of_links_on_the_topic_is_on_the_topic():
    links = "".join(f'<li><a href="/{word}">Astronomy: {word}</a>' for word in SKY)
    assert on_topic(Relevance(["astronomy"], None), page(links))


def promise(relevance, request, parent):
    return link_score(relevance.link_words(request, parent), parent)


def test_links_are_scored_by_anchor_url_and_parent():
    relevance = Relevance(["black hole"], None)
    links = '<a href="é 1#top"><b>Black</b> holes</a><a href="2"><img alt="A black hole"></a>'
    dull = relevance.read(page(f"{links} All our other news of the week", "/a/"), learn=False)
    keen = relevance.read(page("On black holes"), learn=False)
    plain = promise(relevance, Request(f"{SITE}/a/3"), dull)
    for request in (
        Request(f"{SITE}/a/é 1"),
        Request(f"{SITE}/a/2"),
        Request(f"{SITE}/a/3", meta={"link_text": "Black holes"}),
        Request(f"{SITE}/black-holes/3"),
    ):
        on_keen_page = promise(relevance, Request(f"{SITE}/a/3"), keen)
        assert plain < on_keen_page < promise(relevance, request, dull)


def test_examples_alone_score_links():
    relevance = taught([], 2)
    sky, food = (Request(f"{SITE}/{'-'.join(words[:3])}") for words in (SKY, FOOD))
    assert promise(relevance, sky, None) > promise(relevance, food, None)


def test_links_follow_the_base_and_survive_a_bad_one():
    html = '<head><base href="/b/"></head><a href="http://[">Bad</a><a href="c">Good</a>'
    reading = taught([], 1).read(HtmlResponse(SITE, body=html, encoding="utf-8"), learn=True)
    assert reading.anchors == {f"{SITE}/b/c": "Good"}


@pytest.mark.parametrize(
    "body", [b"Un caf\xc3\xa9", b'{"a": "Un\\ncaf\\u00e9"}', b"<rss><title>Cafe</title></rss>"]
)
def test_other_text_is_read(body):
    assert on_topic(Relevance(["café"], None), TextResponse(SITE, body=body, encoding="utf-8"))


@pytest.mark.parametrize("kind", [Response, HtmlResponse])
def test_what_is_not_text_has_no_reading(kind):
    relevance, headers = Relevance([], None), {"Content-Type": "text/html; charset=utf-8"}
    image = kind(SITE, body=b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", headers=headers)
    relevance.learn_example("image", image)
    assert relevance.read(image, learn=True) is None
    assert not relevance.examples


def test_a_huge_page_is_read_from_its_start_past_its_scripts():
    relevance = Relevance(["astronomy"], None)
    script, filler = f"<script>{'a<b;' * 100_000}</script>", "<p>butter</p>" * 200_000
    assert on_topic(relevance, page(f"{script}<p>Astronomy, astronomy</p>{filler}"), learn=False)
    assert not on_topic(relevance, page(f"{filler}<p>Astronomy, astronomy</p>"), learn=False)


def test_the_spiders_tree_is_left_alone():
    response = article(SKY, 0)
    before = response.selector.get()
    taught(["astronomy"], 1).read(response, learn=True)
    assert response.selector.get() == before


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.text() | st.sampled_from(["<a href='x'>", "</a>", "<nav>", "<head>", "comet"])))
def test_scores_lie_between_0_and_1_for_any_markup(parts):
    relevance, text = taught(["comet"], 1), "".join(parts)
    reading = relevance.read(HtmlResponse(SITE, body=f"<html>{text}", encoding="utf-8"), learn=True)
    assert reading is None or 0 <= reading.score <= 1
    assert 0 <= promise(relevance, Request(f"{SITE}/x", meta={"link_text": text}), reading) <= 1


def test_nothing_is_learned_unless_asked_or_twice_from_an_example():
    relevance = taught(["astronomy"], 1)
    before = relevance.dump()
    relevance.read(article(FOOD, 1), learn=False)
    relevance.learn_example("example 0", article(SKY, 2))
    assert relevance.dump() == before


def test_state_survives_a_restart_with_the_same_keywords():
    relevance = taught(["astronomy", "Mars"], 2)
    for number, words in enumerate([SKY, FOOD] * 4):
        relevance.read(article(words, number), learn=True)
    again, probe = Relevance(["mars", "astronomy"], relevance.dump()), article(SKY, 9)
    assert again.examples == {"example 0", "example 1"}
    assert again.read(probe, learn=False).score == pytest.approx(
        relevance.read(probe, learn=False).score, abs=1e-5
    )
    assert Relevance(["food"], relevance.dump()).dump() == Relevance(["food"], None).dump()


def test_damaged_or_newer_state_is_refused():
    data = taught([], 1).dump()
    state = msgpack.unpackb(zlib.decompress(data))
    parts = [[], state | {"topic": b"1234"}, state | {"boilerplate": [[1]]}]
    for damaged in (b"", data[:-1], *(zlib.compress(msgpack.packb(part)) for part in parts)):
        with pytest.raises(StateError, match="corrupt"):
            Relevance([], damaged)
    with pytest.raises(StateError, match="Upgrade"):
        Relevance([], zlib.compress(msgpack.packb({"format": 2})))
