import importlib
import sys
import zipfile

import pytest
from scrapy import Request, Spider
from scrapy.link import Link
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from scrapy_fedfresh.crawl.serialisation.callbacks import Methods, MissingCallback, source_digest
from scrapy_fedfresh.crawl.serialisation.requests import RequestCodec, Unserialisable

URL = "https://shop.example/book/1"


def anonymous(method):
    def wrapper(self, response):
        return method(self, response)

    return wrapper


class Shop(CrawlSpider):
    name = "shop"

    def parse_item(self, response, **kwargs): ...
    def parse_book(self, response, **kwargs): ...
    def _private(self, response): ...
    def takes_nothing(self): ...
    def closed(self, reason): ...

    @anonymous
    def decorated(self, response): ...

    @property
    def costly(self):
        raise AssertionError("a property ran")


def rule(allow=(), callback=None, css=(), **kwargs):
    return Rule(LinkExtractor(allow=allow, restrict_css=css), callback, **kwargs)


def link(spider, index):
    return spider._build_request(index, Link(URL, "A book"))


def index_after_edit(before, index, after, **kwargs):
    old, new = Shop(rules=before), Shop(rules=after)
    request = RequestCodec(new).decode(RequestCodec(old).encode(link(old, index)), **kwargs)
    assert (request.callback, request.errback) == (new._callback, new._errback)
    assert request.meta["link_text"] == "A book"
    return request.meta["rule"]


@pytest.mark.parametrize("name", ["parse_item", "_private", "decorated", "_parse", "_callback"])
def test_a_callback_is_found_by_its_name(name):
    spider = Shop()
    assert Methods(spider).name(getattr(spider, name)) == name
    assert Methods(spider).find(name) == getattr(spider, name)


@pytest.mark.parametrize(
    "name",
    [
        "__init__",
        "close",
        "closed",
        "start",
        "log",
        "_set_crawler",
        "takes_nothing",
        "costly",
        "name",
    ],
)
def test_other_attributes_are_no_callbacks(name):
    assert Methods(Shop()).find(name) is None


@pytest.mark.parametrize("callback", [lambda response: None, Shop().parse_item, print])
def test_a_callable_from_elsewhere_has_no_name(callback):
    with pytest.raises(Unserialisable, match="not a callback method"):
        Methods(Shop()).name(callback)


def test_reordered_rules_keep_their_pages_and_their_names():
    rules = [
        rule("book", "parse_item", cb_kwargs={"kind": "book"}),
        rule("book", "parse_item", cb_kwargs={"kind": "film"}),
        rule("book", "parse_item", cb_kwargs={"kind": "film"}, follow=True),
        rule("book"),
    ]
    assert [index_after_edit(rules, i, rules[::-1]) for i in range(4)] == [3, 2, 1, 0]
    old, new = Shop(rules=rules), Shop(rules=rules[::-1])
    names = [RequestCodec(old).arguments(link(old, i)) for i in range(4)]
    assert names == [RequestCodec(new).arguments(link(new, 3 - i)) for i in range(4)]
    assert len({name for name, _ in names}) == 4


def test_rules_with_lambdas_are_told_apart_by_their_links():
    rules = [rule("book", lambda response: 1), rule("book/1", lambda response: 2)]
    assert index_after_edit(rules, 0, rules[::-1]) == 1


def test_a_rule_with_an_edited_pattern_keeps_its_pages():
    after = [rule("/", "parse_item"), rule("books", "parse_book")]
    assert index_after_edit([rule("book", "parse_book")], 0, after) == 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([rule("book", "parse_item")], [rule(css=".next"), rule("/book/", "parse_book")]),
        ([rule(css="h3", callback="parse_item")], [rule("/"), rule((), "parse_book", "h3")]),
        ([rule("book", "parse_item")], [rule("film", "parse_item"), rule("book", "parse_book")]),
    ],
)
def test_a_rule_with_a_new_callback_stands_in_only_on_request(before, after):
    with pytest.raises(MissingCallback, match="parse_item"):
        index_after_edit(before, 0, after)
    assert index_after_edit(before, 0, after, fallback=True) == 1


def test_a_rule_that_does_not_match_never_stands_in():
    with pytest.raises(MissingCallback):
        index_after_edit([rule("book", "parse_item")], 0, [rule("film")], fallback=True)


@pytest.mark.parametrize("name", [None, "parse_book"])
def test_a_callback_replaced_by_process_request_is_kept(name):
    spider = Shop(rules=[rule("book", "parse_item")])
    codec = RequestCodec(spider)
    request = link(spider, 0).replace(callback=name and getattr(spider, name))
    stored = codec.decode(codec.encode(request))
    assert (stored.callback, stored.errback) == (request.callback, request.errback)
    assert stored.meta == request.meta


def test_a_sitemap_rule_stands_in_for_a_renamed_callback():
    class Mapped(SitemapSpider):
        name = "shop"
        sitemap_rules = (("/film/", "parse"), ("/book/", "book"))

        def book(self, response): ...

    old, new = Shop(), Mapped()
    data = RequestCodec(old).encode(Request(URL, old.parse_book))
    assert RequestCodec(new).decode(data, fallback=True).callback == new.book


@pytest.mark.parametrize("zipped", [False, True])
def test_the_code_digest_follows_the_modules_of_base_classes(tmp_path, monkeypatch, zipped):
    def digest(folder, constant):
        source = f"import scrapy\nLIMIT = {constant}\nclass Base(scrapy.Spider): name = 'base'"
        path = tmp_path / folder
        if zipped:
            with zipfile.ZipFile(path, "w") as egg:
                egg.writestr("digested.py", source)
        else:
            path.mkdir()
            (path / "digested.py").write_text(source)
        monkeypatch.syspath_prepend(path)
        try:
            return source_digest(type("Child", (importlib.import_module("digested").Base,), {}))
        finally:
            del sys.modules["digested"]

    assert digest("first", 1) == digest("moved", 1) != digest("edited", 2)


def test_a_spider_without_source_has_a_code_digest():
    assert source_digest(type("Typed", (Spider,), {"__module__": "nowhere"})) == 0
