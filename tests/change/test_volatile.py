import json
from dataclasses import replace

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.change import Body, Comparison, Detection, content_digest
from scrapy_fedfresh.change.volatile import VolatileFields, study

AUTO = Detection()
seeded = settings(derandomize=True, deadline=None, max_examples=60)


def html(inner):
    return Body(f"<html><body>{inner}</body></html>".encode(), "text/html")


def studied(bodies, detection=AUTO, items=None, links=False):
    version = volatile = None
    for number, body in enumerate(bodies):
        comparison = Comparison(detection, version)
        comparison.add_body(body)
        if items:
            comparison.add_items(items[number], 0, 0)
        if links:
            comparison.add_request(number, 0)
        verdict = comparison.finish()
        version = verdict.version
        volatile = VolatileFields.unpack(study(detection, verdict, body, volatile).pack())
    return volatile


@pytest.mark.parametrize(
    ("template", "selector"),
    [
        ('<p>{real}</p><p class="clock small">{noise}</p>', "p.clock.small"),
        ('<p>{real}</p><span id="hits">{noise}</span>', "#hits"),
        ("<p>{real}</p><p>{noise}</p>", "body > p:nth-child(2)"),
        ("<p>{real}</p>Served at {noise}", "body::text"),
        ('<div class="a">{noise}<b>{real}</b></div>', "div.a::text"),
        ('<p class="a b">{real}</p><p class="a">{noise}</p>', "body > p:nth-child(2)"),
        ('<p>{real}</p><footer><i id="r{noise}0000">{noise}</i></footer>', "body > footer > i"),
        ('<p>{real}</p><i class="\';rm">{noise}</i>', "body > i"),
        ("<p>{real}</p><o:p>{noise}</o:p>", "body > *:nth-child(2)"),
        ("<nav><b>{noise}</b></nav><script>{noise}</script>{real}<i>{noise}</i>", "body > i"),
    ],
)
def test_the_selector_drops_the_noise_and_keeps_the_rest(template, selector):
    def page(noise, real="Oak"):
        return html(template.format(noise=noise, real=real))

    volatile = studied([page(1), page(2)])
    assert list(volatile.culprits) == [selector]
    assert "2" in volatile.culprits[selector]
    quiet = Detection(ignore=(selector,))
    assert content_digest(quiet, page(3)) == content_digest(quiet, page(4))
    assert content_digest(quiet, page(3)) != content_digest(quiet, page(3, "Elm"))


@seeded
@given(st.data())
def test_in_any_tree_the_selectors_quiet_one_noisy_text_and_no_other_element(data):
    tags = st.sampled_from(["div", "section", "span", 'div class="a"', 'span class="a b"'])
    trees = st.recursive(
        st.just("@"),
        lambda inner: st.builds(
            lambda tag, parts: f"<{tag}>{''.join(parts)}</{tag.split()[0]}>",
            tags,
            st.lists(inner, min_size=1, max_size=3),
        ),
        max_leaves=8,
    )
    first, *rest = data.draw(trees).split("@")
    noisy, real = (data.draw(st.integers(0, len(rest) - 1)) for _ in range(2))

    def page(noise, edit=""):
        texts = [noise if n == noisy else f"w{n}{edit * (n == real)}" for n in range(len(rest))]
        return html(first + "".join(f"<u>{x}</u>{y}" for x, y in zip(texts, rest, strict=True)))

    quiet = Detection(ignore=tuple(studied([page(1), page(2)]).culprits))
    assert content_digest(quiet, page(3)) == content_digest(quiet, page(4))
    assert (content_digest(quiet, page(3)) == content_digest(quiet, page(3, "!"))) == (
        noisy == real
    )


def test_a_shuffled_list_is_blamed_as_a_whole():
    pages = [html(f'Oak<ul class="also"><li>{a}</li><li>{b}</li></ul>') for a, b in ("xy", "yx")]
    assert list(studied(pages).culprits) == ["ul.also > li"]


def test_a_real_change_that_comes_along_once_is_not_blamed():
    pages = [html(f"<b>{price}</b><i>{n}</i>") for n, price in enumerate([5, 5, 6])]
    assert studied(pages).culprits == {"body > i": "2"}
    items = [[{"price": price, "views": n}] for n, price in enumerate([5, 5, 6])]
    assert studied(pages, items=items).culprits == {"views": ""}


def test_text_that_is_not_compared_is_not_blamed():
    pages = [html(f"<main><b>{n}</b><i>{n}</i>Oak</main><u>{n}</u>") for n in range(2)]
    volatile = studied(pages, Detection(select=("main",), ignore=("i",)))
    assert (list(volatile.culprits), volatile.ignored) == (["body > main > b"], ["i"])


def test_xml_gets_a_selector_too():
    feed = '<?xml version="1.0"?><a xmlns="urn:x"><builtAt>{}</builtAt><b>Oak</b></a>'
    pages = [Body(feed.format(n).encode(), "text/xml") for n in range(3)]
    quiet = replace(AUTO, ignore=tuple(studied(pages).culprits))
    assert quiet.ignore == ("a > builtAt",)
    assert content_digest(quiet, pages[0]) == content_digest(quiet, pages[1])


def test_json_links_and_bytes_say_what_differs():
    documents = [json.dumps({"meta": {"took": n}, "rows": [1]}).encode() for n in range(2)]
    volatile = studied([Body(data, "application/json") for data in documents])
    assert (volatile.kind, volatile.culprits) == ("json", {"meta.took": "1"})
    volatile = studied([html(f'<a href="/a"></a><a href="/?t={n}"></a>') for n in "01"], links=True)
    assert (volatile.kind, volatile.culprits) == ("links", {"body > a": "/?t=1"})
    volatile = studied([Body(b"%PDF-" + bytes([n]), "application/pdf") for n in range(2)])
    assert (volatile.kind, volatile.culprits) == ("bytes", {})


@seeded
@given(st.lists(st.binary(), min_size=2, max_size=2), st.sampled_from(["html", "json", "xml"]))
def test_any_body_can_be_studied(bodies, kind):
    assert studied([Body(data, f"text/{kind}") for data in bodies]).kind in (kind, "bytes", "json")


def test_a_huge_page_is_not_remembered():
    assert studied([html("<p>x</p>" * 5000)]).blocks == b""


@seeded
@given(st.integers(0, 100))
def test_a_record_that_is_cut_short_counts_as_none(length):
    record = VolatileFields("html", {"p": "text"}, ["p"], ["i"], b"1234")
    whole = record.pack()
    assert VolatileFields.unpack(whole[:length]) == (record if length >= len(whole) else None)


def test_patterns_are_suggested_for_noise_within_a_text_a_field_or_json():
    texts = [f"Oak, viewed {n} times" for n in range(3)]
    documents = [Body(json.dumps({"a": text}).encode(), "application/json") for text in texts]
    items = [[{"name": "Elm"}, {"name": "Oak", "about": [text]}] for text in texts]
    pages = [html(f"<p>{text}</p>") for text in texts]
    for volatile in (studied(pages), studied(documents), studied(pages, items=items)):
        assert volatile.patterns == [r"viewed\s+\d+\s+times"]
    assert studied(pages, Detection(ignore_patterns=("Elm",))).patterns[0] == "Elm"


def test_no_pattern_is_suggested_unless_it_cures_all_that_differs():
    assert studied([html(f"<p>viewed {n} times</p><b>{n}</b>") for n in range(3)]).patterns == []


def test_a_record_without_texts_is_read():
    stored = msgpack.packb([1, "html", {"p": "text"}, ["p"], [], b"1234"])
    assert VolatileFields.unpack(stored) == VolatileFields(
        "html", {"p": "text"}, ["p"], [], b"1234"
    )
