import gzip
import json
import tracemalloc
from datetime import UTC, datetime
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.hints import listing as module
from scrapy_fedfresh.hints.listing import MOST_BYTES, Entry, Listing, read_listing

SITE = "https://shop.test"
DATE, OLDER, NEWER = "2026-03-04T10:00:00Z", "2026-03-01T10:00:00Z", "2026-03-05T10:00:00Z"
AT = datetime(2026, 3, 4, 10, tzinfo=UTC).timestamp()
NOW = AT + 2 * 86_400
A, B = Entry(f"{SITE}/a", AT, AT + 1), Entry(f"{SITE}/b", 0.0, 0.0)
URL_A = f"<url><loc>{A.url}</loc><lastmod>{DATE}</lastmod></url>"
URL_B = f"<url><loc>{B.url}</loc></url>"
SITEMAP = f"<urlset>{URL_A}{URL_B}</urlset>"
RSS = f"""<rss version="2.0"><channel><link>{SITE}/</link><pubDate>{NEWER}</pubDate>
<image><url>{SITE}/logo</url><link>{SITE}/</link></image>
<item><guid isPermaLink="false">{SITE}/?p=1</guid><atom:link rel="self" href="/self"/>
<description><![CDATA[</item><link>/no</link>]]></description><source url="/rss">Us</source>
<link>{A.url}</link><pubDate>Wed, 04 Mar 2026 10:00:00 GMT</pubDate><dc:date>{OLDER}</dc:date>
</item><item><description>A & B<br></description><guid>{B.url}</guid></item></channel></rss>"""
RDF = f"""<rdf:RDF><channel><items><rdf:Seq><rdf:li resource="/no"/></rdf:Seq></items></channel>
<item rdf:about="{SITE}/id"><link>{A.url}</link><dc:date>{DATE}</dc:date></item>
<item rdf:about="{B.url}"><title>B</title></item></rdf:RDF>"""
ATOM = f"""<feed xml:base="/x/y/"><link href="/"/><updated>{NEWER}</updated>
<entry xml:base="../"><source><link href="/no"/><updated>{NEWER}</updated></source>
<link rel="enclosure" href="a.mp3"/><link type="application/pdf" href="a.pdf"/>
<link title="a > b" rel='alternate' href='../a'/><published>{OLDER}</published>
<updated>{DATE}</updated></entry>
<entry><content type="xhtml"><link href="/no"/></content><link xml:base="/" href="b"></link></entry>
</feed>"""
NEWS = f"""<urlset><url><loc>{A.url}</loc><lastmod>{OLDER}</lastmod><n:news>
<n:publication_date>{DATE}</n:publication_date></n:news></url>
<url><loc>{B.url}</loc><n:news><n:publication_date/></n:news></url></urlset>"""


def read(data):
    return read_listing(data if isinstance(data, bytes) else data.encode(), f"{SITE}/map", NOW)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    paths=st.lists(st.sampled_from(["a", "café", "?a=1&b=2", "?x&copy=1", "a,b;c"]), unique=True),
    spell=st.sampled_from([escape, str, "<![CDATA[{}]]>".format, "\n  {}\r\n".format]),
    junk=st.sampled_from(["", "\n\n ", "<br /><b>Warning</b>: x\n", "<!-- <html><rss> -->"]),
    prefix=st.sampled_from(["", "sm:"]),
    namespace=st.sampled_from(["", ' xmlns="http://www.google.com/schemas/sitemap/0.84"']),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]),
    layers=st.integers(0, 2),
)
def test_every_way_to_publish_a_sitemap_reads_the_same(
    paths, spell, junk, prefix, namespace, encoding, layers
):
    def tag(name, text, attributes=""):
        return f"<{prefix}{name}{attributes}>{text}</{prefix}{name}>"

    urls = [f"{SITE}/{path}" for path in paths]
    body = "\n".join(tag("url", tag("lastmod", spell(DATE)) + tag("loc", spell(u))) for u in urls)
    data = f'{junk}<?xml version="1.0"?>{tag("urlset", body, namespace)}'.encode(encoding)
    for _ in range(layers):
        data = gzip.compress(data)
    assert read(data) == Listing("sitemap", [Entry(url, AT, AT + 1) for url in urls], True, {})


@pytest.mark.parametrize("text", [RSS, RDF, ATOM, NEWS], ids=["rss", "rdf", "atom", "news"])
def test_a_feed_gives_each_entrys_own_page_and_newest_date(text):
    assert read(text) == Listing("feed", [A, B], True, {})


def test_an_index_lists_sitemaps():
    text = SITEMAP.replace("urlset", "sitemapindex").replace("url>", "sitemap>")
    assert read(text) == Listing("index", [A, B], True, {})


def test_robots_txt_is_an_index():
    text = "\ufeffUser-agent: *\rDisallow: /x\n# Sitemap: /old\nSITEMAP : /b # main"
    assert read(text) == Listing("index", [B], True, {})


def test_a_text_sitemap_has_a_url_on_each_line():
    found = read(f"\ufeff\n# Ours\n {B.url} \r\nsee also\n{B.url}")
    assert found == Listing("sitemap", [B], False, {"bad_url": 1})


def test_images_videos_and_translations_are_not_pages():
    extras = f"""<image:image><image:loc>/i</image:loc></image:image><image><loc>/j</loc></image>
    <image:loc>/k</image:loc><xhtml:link rel="alternate" href="/de"/><!-- {URL_A} -->
    <video:video><video:publication_date>{NEWER}</video:publication_date></video:video>"""
    assert read(SITEMAP.replace("<url>", f"<url>{extras}")) == read(SITEMAP)


def test_a_declared_encoding_is_used():
    text = '<?xml version="1.0" encoding="windows-1251"?>' + SITEMAP.replace("/b", "/цена")
    assert read(text.encode("cp1251")).entries[1].url == f"{SITE}/цена"


def test_a_stray_byte_in_utf_8_spoils_no_url():
    text = '<?xml version="1.0" encoding="UTF-8"?>' + SITEMAP.replace("/b", "/цена")
    assert read(text.encode() + b"<!-- \xd0 -->").entries[1].url == f"{SITE}/цена"


def test_character_references_are_decoded_once():
    assert read(SITEMAP.replace("/b", "/&#233;&#xE9;&amp;lt;")).entries[1].url == f"{SITE}/éé&lt;"


def test_a_repeated_url_keeps_its_newest_date():
    assert read(f"<urlset>{URL_A}{URL_A.replace(DATE, OLDER)}</urlset>").entries == [A]


@pytest.mark.parametrize(
    ("date", "problem"), [("soon", "bad_date"), ("2026-03-07T10:00:01Z", "future_date")]
)
def test_an_unusable_date_is_counted_and_its_url_kept(date, problem):
    found = read(SITEMAP.replace(DATE, date))
    assert found == Listing("sitemap", [Entry(A.url, 0.0, 0.0), B], True, {problem: 1})


@pytest.mark.parametrize(
    "url", ["", "ftp://shop.test/", "mailto:a@b", "http://", "http://[x", "www.shop.test/", "/&#0;"]
)
def test_what_is_not_a_web_url_is_counted(url):
    assert read(SITEMAP.replace(B.url, url)) == Listing("sitemap", [A], False, {"bad_url": 1})


def test_no_entity_is_resolved(tmp_path):
    (tmp_path / "word").write_text("word")
    entities = f'<!ENTITY file SYSTEM "{tmp_path.as_uri()}/word"><!ENTITY own "<rss>">'
    urls = URL_B.replace("/b", "/&file;") + URL_B.replace("/b", "/&own;")
    found = read(f"<!DOCTYPE urlset [{entities}]><urlset>{URL_A}{urls}</urlset>")
    assert found == Listing("sitemap", [A], False, {"bad_url": 2})


@pytest.mark.parametrize(
    "text", ["", "Not found", '{"error": 404}', f"<!DOCTYPE html><html>\n{A.url}\n<feed></html>"]
)
def test_an_error_page_is_unreadable(text):
    assert read(text) == Listing("unreadable", [], False, {"not_a_listing": 1})


@pytest.mark.parametrize(
    "text",
    [
        SITEMAP.replace("</url>", ""),
        SITEMAP.replace("</url>", "", 1),
        f"<urlset>{URL_A}<urlset>{URL_B}</urlset>",
    ],
)
def test_missing_tags_make_a_listing_incomplete(text):
    assert read(text) == Listing("sitemap", [A, B], False, {"malformed": 1})


@pytest.mark.parametrize("text", [SITEMAP, RSS, RDF, ATOM], ids=["sitemap", "rss", "rdf", "atom"])
def test_a_cut_at_any_byte_gives_no_partial_url_or_date(text):
    for end in range(len(text)):
        found = read(text[:end])
        assert not found.complete
        assert set(found.entries) <= {A, B, Entry(A.url, 0.0, 0.0)}
    assert (found.entries, found.problems) == ([A, B], {"truncated": 1})


def test_truncated_gzip_gives_only_whole_lines():
    urls = [f"{SITE}/{number}/end" for number in range(40)]
    data = gzip.compress("\n".join(urls).encode())
    for end in range(2, len(data)):
        found = read(data[:end])
        assert "truncated" in found.problems
        assert [entry.url for entry in found.entries] == urls[: len(found.entries)]
    assert len(found.entries) == 39


def test_a_comment_after_the_gzip_data_is_harmless():
    assert read(gzip.compress(SITEMAP.encode()) + b"<!-- cached -->") == read(SITEMAP)


def test_unpacking_stops_at_the_limit():
    data = gzip.compress(f"<urlset>{URL_A}<!--".encode()) + gzip.compress(b" " * 2**20) * 1_000
    tracemalloc.start()
    try:
        found = read(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == Listing("sitemap", [A], False, {"too_large": 1})
    assert peak < 3 * MOST_BYTES


@pytest.mark.parametrize("text", [SITEMAP, f"{A.url}\n{B.url}"])
def test_entries_past_the_cap_are_left_out(text, monkeypatch):
    monkeypatch.setattr(module, "MOST_ENTRIES", 1)
    found = read(text)
    assert (len(found.entries), found.complete, found.problems) == (1, False, {"too_large": 1})


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    text=st.sampled_from([SITEMAP, RSS, RDF, ATOM, NEWS, f"Sitemap: {A.url}"]),
    edits=st.lists(st.tuples(st.integers(0, 600), st.integers(0, 9), st.binary(max_size=4))),
)
def test_damage_never_raises_or_gives_a_bad_entry(text, edits):
    data = bytearray(text.encode())
    for place, length, inserted in edits:
        data[place : place + length] = inserted
    for url, at, until in read(bytes(data)).entries:
        assert url.lower().startswith(("http://", "https://"))
        assert 0 <= at <= until


def json_feed(items):
    return json.dumps({"version": "https://jsonfeed.org/version/1.1", "items": items}).encode()


def test_a_json_feed():
    first = {"id": 1, "url": "/a", "date_published": OLDER, "date_modified": DATE}
    second = {"id": B.url, "external_url": "/no", "content_html": "<rss>", "date_modified": 5}
    assert read_listing(json_feed([first, second]), SITE, NOW) == Listing("feed", [A, B], True, {})
    odd = read_listing(json_feed([first, {"id": "7"}, None]), SITE, NOW)
    assert odd == Listing("feed", [A], False, {"bad_url": 2})


@pytest.mark.parametrize(
    "data",
    [
        b'{"version": "2", "items": []}',
        json_feed([{"url": "/a"}])[:-2],
        json_feed([]).replace(b"[]", b"[" * 100_000 + b"]" * 100_000),
    ],
    ids=["another-api", "cut-short", "nested"],
)
def test_other_json_is_unreadable(data):
    assert read_listing(data, SITE, NOW).kind == "unreadable"


JSON_VALUES = st.none() | st.integers() | st.text(max_size=8) | st.sampled_from([A.url, DATE, []])
JSON_FIELDS = st.sampled_from(["id", "url", "date_published", "date_modified"])


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(JSON_VALUES | st.dictionaries(JSON_FIELDS, JSON_VALUES), max_size=5))
def test_no_item_of_a_json_feed_spoils_another(items):
    assert (
        A
        in read_listing(
            json_feed([*items, {"url": A.url, "date_modified": DATE}]), SITE, NOW
        ).entries
    )
