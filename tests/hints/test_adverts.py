import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.hints.addresses import is_web_url
from scrapy_fedfresh.hints.adverts import MOST_FEEDS, advertised_feeds, named_sitemaps

SITE = "https://shop.test"
PAGE = f"{SITE}/blog/post"
RSS = 'rel="alternate" type="application/rss+xml"'


@pytest.mark.parametrize(
    ("head", "paths"),
    [
        (f'<link {RSS} href="/rss?a=1&amp;b=2&copy=3#top" />', ["/rss?a=1&b=2&copy=3"]),
        ("<LINK HREF=atom.xml type=application/atom+xml REL=Alternate>", ["/blog/atom.xml"]),
        (
            "<link title='a > b' type='application/feed+json' rel='home alternate' href='/j'>",
            ["/j"],
        ),
        ('<link rel="alternate" type="application/rss&#43;xml" href="/hugo">', ["/hugo"]),
        (f'<base href="/en/"><link {RSS} href="rss"><link {RSS} href="rss">', ["/en/rss"]),
        (f'<!-- <link {RSS} href="/old"> -->', []),
        (f'</head><link {RSS} href="/body">', []),
        (f'<link {RSS} href="javascript:void(0)"><link {RSS} data-href="/no">', []),
        ('<link rel="self" type="application/rss+xml" href="/no">', []),
        ('<link rel="alternate" type="application/json" href="/wp-json/posts/1">', []),
        ('<link rel="alternate" type="application/json" href="/feed.json">', ["/feed.json"]),
        ('<link rel="alternate" type="application/json" title="JSON Feed" href="/j">', ["/j"]),
    ],
)
def test_feeds_in_a_head(head, paths):
    html = f"<html><head>{head}</head>".encode()
    assert advertised_feeds(html, b"", PAGE) == [SITE + path for path in paths]


def test_feeds_in_a_link_header():
    header = b'</a.css>; rel=preload, </rss>; rel="alternate"; type="application/rss+xml"'
    assert advertised_feeds(b"", header, PAGE) == [f"{SITE}/rss"]


def test_sitemaps_in_robots_txt():
    text = f"\ufeffSitemap: {SITE}/a\r\n# Sitemap: /no\n sitemap : /b # ours\nSitemap:\nAllow: /"
    assert named_sitemaps(text.encode(), f"{SITE}/robots.txt") == [f"{SITE}/a", f"{SITE}/b"]


def test_a_robots_txt_whose_lines_end_in_cr():
    text = b"User-agent: *\rSitemap: /a\rSitemap: /b\r"
    assert named_sitemaps(text, f"{SITE}/robots.txt") == [f"{SITE}/a", f"{SITE}/b"]


PIECES = [b"<link ", b"<base ", RSS.encode(), b" href=", b"/x", b"//[", b"\nSitemap:", b"&#0;"]
PIECES += [b"<!--", b"\xff", *(bytes([sign]) for sign in b"<>\"' ;")]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map(b"".join))
def test_any_bytes_give_only_web_urls(data):
    feeds = advertised_feeds(data, data, PAGE)
    assert len(feeds) <= 2 * MOST_FEEDS
    assert all(map(is_web_url, feeds + named_sitemaps(data, PAGE)))
