import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree
from scrapy.http import HtmlResponse

from scrapy_fedfresh.change import Body, Detection, content_digest

HTML = "text/html; charset=utf-8"


def digest(data, content_type=HTML, notes=None, **options):
    data = data.encode() if isinstance(data, str) else data
    return content_digest(Detection(**options), Body(data, content_type), notes)


def scrapy_body(data):
    response = HtmlResponse("http://shop.test/", body=data, encoding="utf-8")
    return Body(data, HTML, lambda: response.text, lambda: response.selector.root)


def page(fragment):
    return f"<html><head><title>Shop</title></head><body><p>Kettle</p>{fragment}</body></html>"


@pytest.mark.parametrize(
    "template",
    [
        "<script>nonce = '%s'</script>",
        "<style>.c%s {}</style>",
        "<!-- %s -->",
        "<input type=hidden value=%s>",
        "<nav><a>Menu %s</a></nav>",
        "<div id=cookieBanner>We have %s partners</div>",
        "<div role=dialog class=consent>%s</div>",
        "<footer>© 202%s Shop</footer>",
        "<p>Ray ID: 8a1f0c2e9b7d4a6%s</p>",
    ],
)
def test_what_is_surely_not_content_is_dropped(template):
    assert digest(page(template % 1)) == digest(page(template % 2))


@pytest.mark.parametrize(
    "template",
    [
        page("<header>Now £1%s</header>"),
        page("<footer>Now £1%s</footer>"),
        page("<footer><a>Buy for £1%s</a></footer>"),
        page("<article><footer>£1%s</footer></article>"),
        page("<main><nav>Page 1 of %s</nav></main>"),
        page("<div class=cookie>£%s a dozen</div>"),
        page("<div hidden>Answer %s</div>"),
        page("<nav><a>Unclosed<main>%s</main>"),
        page("") + "<p>%s</p>",
        page("<div>" * 300 + "%s"),
        page("<div>" * 5000 + "%s"),
        page("\0<p>%s</p>"),
        "<html><nav>%s</nav></html>",
        "bare text %s",
    ],
    ids=lambda template: template[-50:],
)
def test_one_digit_of_content_is_a_change(template):
    one, two = ((template % digit).encode() for digit in (1, 2))
    assert digest(one) != digest(two)
    assert len({content_digest(Detection(), scrapy_body(data)) for data in (one, two)}) == 2


def test_markup_and_white_space_do_not_count_but_cell_borders_do():
    assert digest("<p>a  <b>b</b>c</p>") == digest("<div>\na bc\n</div>")
    row = "<table><tr><td>%s</td><td>%s</td></tr></table>"
    assert digest(row % (1, 23)) != digest(row % (12, 3))


@pytest.mark.parametrize(
    "selector", [".price", "span", "//span", ".//span/text()", "span::text", "string(//span)"]
)
def test_select_compares_only_what_it_matches(selector):
    template = page("<nav><span class=price>%s</span>%s</nav><p>%s</p>")
    first = digest(template % (1, 1, 1), select=(selector,))
    assert first == digest(template % (1, 2, 2), select=(selector,))
    assert first != digest(template % (2, 1, 1), select=(selector,))


@pytest.mark.parametrize("selector", ["script", "meta::attr(content)"])
def test_select_reaches_what_is_not_visible(selector):
    template = page("<script>{0}</script><meta content={0}>")
    assert len({digest(template.format(n), select=(selector,)) for n in (1, 2)}) == 2


@pytest.mark.parametrize("selector", [".missing", "hr", "string(//missing)"])
def test_a_select_that_finds_nothing_hides_no_change(selector):
    notes = set()
    assert len({digest(page(f"<hr>{n}"), notes=notes, select=(selector,)) for n in (1, 2)}) == 2
    assert any("FEDFRESH_SELECT" in note for note in notes)


@pytest.mark.parametrize("selector", [".ad", "//*[@class='ad']", ".ad::text"])
def test_ignore_drops_its_match_and_leaves_the_tree_and_the_text_after_it(selector):
    detection = Detection(ignore=(selector,))
    template = page("<p><i class=ad>%s</i>%s</p>")
    bodies = [scrapy_body((template % pair).encode()) for pair in ((1, 1), (2, 1), (1, 2))]
    before = etree.tostring(bodies[0].tree())
    first, new_ad, new_text = (content_digest(detection, body) for body in bodies)
    assert first == new_ad != new_text
    assert etree.tostring(bodies[0].tree()) == before


def test_json_is_compared_in_canonical_form():
    assert digest('{"a": 1.50, "b": "\\u00e9"}') == digest('{"b":"é",\n"a":1.5}')
    assert digest('{"a": 0.10000000000000000001}') != digest('{"a": 0.10000000000000000002}')
    assert digest('{"a": 1.5}') != digest('{"a": "1.5"}')


def test_xml_is_compared_in_canonical_form():
    one = '<x:r xmlns:x="u" a="1" b="2"><x:p>1</x:p><!-- c --></x:r>'
    two = '<?xml version="1.0"?>\n<r xmlns="u" b="2" a="1">\n <p><![CDATA[1]]></p>\n</r>'
    assert digest(one, "text/xml") == digest(two, "text/xml")
    assert digest(one, "text/xml") != digest(one.replace('a="1"', 'a="3"'), "text/xml")


def test_selectors_apply_to_xml_without_namespaces():
    feed = '<feed xmlns="u"><builtAt>%s</builtAt><entry>%s</entry></feed>'
    a, b, c = (digest(feed % pair, ignore=("builtAt",)) for pair in ((1, 1), (2, 1), (1, 2)))
    assert a == b != c


def test_an_xml_entity_is_not_resolved(tmp_path):
    target = tmp_path / "entity.txt"
    document = f'<!DOCTYPE r [<!ENTITY e SYSTEM "{target.as_uri()}">]><r>&e;</r>'
    digests = set()
    for text in "ab":
        target.write_text(text)
        digests.add(digest(document, "text/xml"))
    assert len(digests) == 1


@pytest.mark.parametrize(
    ("template", "content_type"),
    [
        (b"%%PDF-1.7 <!-- %c -->", HTML),
        (b"<p>caf%c</p>", HTML),
        (b"<p>" + b" " * 9_000_000 + b"<!-- %c -->", HTML),
        (b'{"a": "%c"}', "application/json"),
        (b"[" * 100_000 + b"%c", "application/json"),
        (b"<r><a>%c</r>", "text/xml"),
    ],
    ids=["binary", "wrongly encoded", "huge", "undecodable JSON", "deep JSON", "malformed XML"],
)
def test_an_unreadable_body_is_compared_as_bytes_with_one_note(template, content_type):
    notes = set()
    a, b, c = (digest(template % byte, content_type, notes) for byte in (0xE8, 0xE8, 0xE9))
    assert a == b != c
    assert len(notes) == 1


@pytest.mark.parametrize(
    ("data", "content_type", "kind"),
    [
        (b"\xef\xbb\xbf <!DOCTYPE html><p>", "", "html"),
        ("<html><p>".encode("utf-16"), "", "html"),
        (b"<?xml version='1.0'?><html xmlns='x'>", "text/xml", "html"),
        (b"<h1>Error</h1>", "application/json", "html"),
        (b"[1] is a footnote", HTML, "html"),
        (b'{"a": 1}', HTML, "json"),
        (b"12", "application/ld+json", "json"),
        (b"<?xml version='1.0'?><rss>", HTML, "xml"),
        (b"<?xml version='1.0'?><rss><![CDATA[<p>", HTML, "xml"),
        (b"a,b\n1,2", "text/csv", "other"),
        (bytes(range(256)), HTML, "other"),
    ],
)
def test_the_kind_is_sniffed_when_the_content_type_is_wrong(data, content_type, kind):
    assert Body(data, content_type).kind == kind


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([b"", b"<html>", b"<?xml ", b'{"', b"\xff\xfe"]),
    st.binary(),
    st.sampled_from([HTML, "", "text/xml", "application/json", "text/html; charset=nonsense"]),
)
def test_any_body_has_a_stable_digest(start, rest, content_type):
    assert digest(start + rest, content_type) == digest(start + rest, content_type)


@pytest.mark.parametrize(
    ("content_type", "template"),
    [
        ("text/html", "<p>{} <i>Posted <b>{}</b> hours ago</i></p>"),
        ("application/json", '{{"a": [{{"b": "{} Posted {} hours ago"}}]}}'),
        ("text/xml", '<a b="{0} Posted {1} hours ago">Posted {1} hours ago</a>'),
        ("text/plain", "{}\nPosted {} hours ago"),
    ],
)
def test_patterns_are_cut_from_text_of_every_kind(content_type, template):
    detection = Detection(ignore_patterns=(r"Posted \d+ hours ago",))
    first, later, edited = (
        content_digest(detection, Body(template.format(*values).encode(), content_type))
        for values in (("Oak", 1), ("Oak", 2), ("Elm", 2))
    )
    assert first == later != edited
