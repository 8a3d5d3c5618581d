"""The built-in adapters, on markup and answers in the forms that their platforms give."""

import json
import time

import pytest
from scrapy.http import HtmlResponse, Response
from scrapy.settings import Settings

from scrapy_fedfresh.change_logs.search_indexes import MkDocs, Sphinx
from scrapy_fedfresh.change_logs.wikis import MediaWiki, WikiFeed
from scrapy_fedfresh.change_logs.wordpress import WordPress
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.settings import Config

SITE = "https://site.test"
DATE = "2020-01-02T03:04:05"
POSTS = "orderby=modified&per_page=100&_fields=link%2Cmodified_gmt"


def find(adapter, path, html, **headers):
    url = adapter().find(HtmlResponse(SITE + path, body=html.encode(), headers=headers))
    return url and url.removeprefix(SITE)


def read(adapter, path, body, headers=None):
    text = body if isinstance(body, str) else json.dumps(body)
    return adapter().read(Response(SITE + path, body=text.encode(), headers=headers))


def resource(path):
    return f'<link rel="alternate" type="application/json" href="{SITE}{path}" />'


@pytest.mark.parametrize(
    ("html", "log"),
    [
        (resource("/wp-json/wp/v2/posts/7"), f"/wp-json/wp/v2/posts?{POSTS}"),
        (resource("/?rest_route=/wp/v2/pages/7"), f"/?rest_route=/wp/v2/pages&{POSTS}"),
        (resource("/wp/v2/books/7") + '<body class="single x">', f"/wp/v2/books?{POSTS}"),
        (resource("/wp-json/wp/v2/categories/7") + '<body class="archive">', None),
        (resource("/wp-json/wp/v2/posts/7") + '<link rel="canonical" href="/other/" />', None),
        (f'<link rel="https://api.w.org/" href="{SITE}/wp-json/" />', None),
    ],
)
def test_wordpress_covers_posts_and_no_archives(html, log):
    assert find(WordPress, "/post/", html) == log


def test_wordpress_is_found_by_its_header():
    link = f'<{SITE}/wp-json/wp/v2/posts/7>; rel="alternate"; title="JSON"; type="application/json"'
    assert find(WordPress, "/post/", "", Link=link) == f"/wp-json/wp/v2/posts?{POSTS}"


def test_wordpress_is_whole_only_on_its_last_page():
    posts, headers = [{"link": "/a", "modified_gmt": DATE}], {"X-WP-TotalPages": "2"}
    first = read(WordPress, "/posts?a=1", posts, headers)
    assert (first.dates, first.since) == ([("/a", f"{DATE}Z")], None)
    assert read(WordPress, first.next_url.removeprefix(SITE), posts, headers).since == 0


WIKI = """RLCONF={"wgNamespaceNumber":0,"wgPageName":"Caf\\u00e9","wgIsArticle":true}
<link rel="EditURI" type="application/rsd+xml" href="//site.test/w/api.php?action=rsd"/>
<link rel="alternate" type="application/atom+xml" href="/w/index.php?title=L&amp;feed=atom">"""


@pytest.mark.parametrize(("adapter", "log"), [(MediaWiki, "/w/api.php?"), (WikiFeed, "/w/index")])
def test_mediawiki_covers_only_the_present_text_of_an_article(adapter, log):
    assert find(adapter, "/wiki/Caf%C3%A9", WIKI).startswith(log)
    assert not find(adapter, "/wiki/Old_name", WIKI)
    assert not find(adapter, "/w/index.php?oldid=3&title=Caf%C3%A9", WIKI)
    assert not find(adapter, "/wiki/Caf%C3%A9", WIKI.replace('Number":0', 'Number":14'))


def test_mediawiki_names_edits_moves_and_the_pages_that_include_a_template():
    changes = [
        {"title": "A b", "timestamp": DATE},
        {"title": "Old", "timestamp": DATE, "logparams": {"target_title": "New"}},
        {"title": "Template:T", "timestamp": DATE},
        {"actionhidden": True, "timestamp": DATE},
    ]
    query = {
        "recentchanges": changes,
        "general": {"articlepath": "/wiki/$1", "script": "/index.php"},
        "pages": [{"title": "Template:T", "transcludedin": [{"title": "User"}]}],
    }
    edits = read(MediaWiki, "/api.php?a=1", {"query": query, "continue": {"rccontinue": "5"}})
    titles = [url.partition("/wiki/")[2] for url, _ in edits.dates if "/wiki/" in url]
    assert titles == ["A_b", "Old", "New", "Template:T", "User"]
    assert (edits.since, edits.next_url) == (None, f"{SITE}/api.php?a=1&rccontinue=5")


def test_only_a_feed_of_recent_changes_is_a_log():
    feed = '<link rel="alternate" type="application/rss+xml" title="{}" href="/feed.php"/>'
    dokuwiki = '<meta name="generator" content="DokuWiki"/>' + feed.format("Letzte")
    assert find(WikiFeed, "/doku.php?id=a", dokuwiki) == "/feed.php?minor=1&num=100"
    assert not find(WikiFeed, "/doku.php?id=a&do=revisions", dokuwiki)
    assert find(WikiFeed, "/a", feed.format("Recent changes")) == "/feed.php"
    assert not find(WikiFeed, "/a", feed.format("News"))


@pytest.mark.parametrize(
    ("link", "page"),
    [
        ("/doku.php?id=a:b&amp;rev=17&amp;do=diff", "/doku.php?id=a:b"),
        ("/a:b?rev=17&amp;do=diff", "/a:b"),
        ("/w/index.php?title=A_b&amp;diff=9&amp;oldid=8", "/wiki/A_b"),
    ],
)
def test_a_link_to_a_revision_names_its_page(link, page):
    item = f"<item><link>{link}</link><pubDate>{DATE}Z</pubDate></item>"
    assert SITE + page in dict(read(WikiFeed, "/feed", f"<rss>{item}</rss>").dates)


def test_an_empty_feed_tells_of_a_quiet_week_unless_it_is_cut_short():
    assert read(WikiFeed, "/feed", "<rss></rss>").since < time.time() - 6 * 86_400
    assert read(WikiFeed, "/feed", "<rss><item>").since is None


MATERIAL = '<script id="__config" type="application/json">{"base": "../..", "search": "x"}</script>'
SPHINX = '<script src="../_static/documentation_options.js?v=1"></script><link rel="search" href>'


@pytest.mark.parametrize(
    ("adapter", "html", "log"),
    [
        (MkDocs, MATERIAL + '<div data-md-component="search">', "/v1/search/search_index.json"),
        (MkDocs, MATERIAL, None),
        (MkDocs, '<script src="../../search/main.js">', "/v1/search/search_index.json"),
        (Sphinx, SPHINX, "/v1/a/searchindex.js"),
    ],
)
def test_a_search_index_is_found_from_what_a_page_loads(adapter, html, log):
    assert find(adapter, "/v1/a/b/", html) == log


def test_mkdocs_joins_the_sections_of_a_page():
    docs = [{"location": x, "title": "T", "text": x} for x in ("", "a/", "a/#more")]
    texts = read(MkDocs, "/v1/search/search_index.json", {"docs": docs}).texts
    assert texts[f"{SITE}/v1/a/"] == texts[f"{SITE}/v1/a/index.html"] == "T\na/\nT\na/#more"
    assert f"{SITE}/v1/" in texts


@pytest.mark.parametrize(
    "index",
    [
        '{"docnames":["a","index"],"titles":["A","{x:"],"terms":{"w":[0,1],"v":0},"titleterms":{}}',
        '{docnames:["a","index"],titles:["A","{x:"],terms:{"w":[0,1],v:0},titleterms:{}}',
    ],
    ids=["json", "before-version-5"],
)
def test_sphinx_gives_each_page_its_words(index):
    texts = read(Sphinx, "/searchindex.js", f"Search.setIndex({index})").texts
    assert texts[f"{SITE}/a.html"] == texts[f"{SITE}/a/"] == "A v w"
    assert texts[f"{SITE}/"] == "w {x:"


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (["a.B"], "Use a dict"),
        ("{", "not valid JSON"),
        ({"no.Such": 1}, "cannot be loaded"),
        ({"json.JSONDecoder": 1}, "is no change log"),
        ({WordPress: "high"}, "Use a number"),
    ],
)
def test_a_bad_setting_names_the_cure(value, words):
    with pytest.raises(SettingError, match=words):
        Config.from_settings(Settings({"FEDFRESH_CHANGE_LOGS": value}))
