import pytest
from scrapy import FormRequest, Request
from scrapy.http import Response

from scrapy_fedfresh.crawl.privacy import HostPrivacy
from scrapy_fedfresh.graph.pages import host_id

URL = "https://shop.example/a"
WITH_COOKIE = Request(URL, headers={"Cookie": "visit=1"})


def is_public(*requests, domains=()):
    hosts = HostPrivacy(domains)
    for request in (Request(URL), *requests):
        hosts.note(Response(request.url, headers={"Set-Cookie": "visit=1; Path=/"}), request)
    return host_id("shop.example") in hosts.public


def test_an_anonymous_visitor_may_have_cookies_and_a_proxy():
    proxied = Request(URL + "?author=1", headers={"Proxy-Authorization": "Basic 1"})
    assert is_public(WITH_COOKIE, proxied)


@pytest.mark.parametrize(
    "requests",
    [
        [Request(URL, headers={"Authorization": "Basic 1"})],
        [Request(URL, headers={"X-Api-Key": "1"})],
        [Request(URL + "?access_token=1")],
        [Request("https://me:1@shop.example/")],
        [Request(URL, headers={"Cookie": "visit=1; member=2"})],
        [Request(URL, meta={"playwright": True})],
        [FormRequest(URL, formdata={"word": "1"})],
        [FormRequest("https://login.example/", formdata={"word": "1"}), WITH_COOKIE],
    ],
)
def test_a_host_stays_private_after_anything_that_may_prove_who_is_asking(requests):
    assert not is_public(*requests, Request(URL))


@pytest.mark.parametrize(
    ("domain", "is_listed"), [("shop.example", True), ("example", True), ("hop.example", False)]
)
def test_a_listed_host_includes_its_subdomains(domain, is_listed):
    assert is_public(domains=[domain]) == is_listed
