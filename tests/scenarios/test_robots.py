"""robots.txt holds across schemes, caches and redirects."""

import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.harness.shop import SHOP, offer, product_html
from tests.harness.site import Reply, Site

pytestmark = pytest.mark.crawl

OBEY = {"ROBOTSTXT_OBEY": True}
TLS_HANDSHAKE = b"\x16"


class TwoSchemeSite(Site):
    """Answers HTTP and HTTPS on one port, which makes them one host, as default ports do."""

    def __init__(self, pem_path):
        key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=a")
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(1))
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        pem_path.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
            + builder.sign(key, hashes.SHA256()).public_bytes(pem)
        )
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(pem_path)
        self.connection = threading.local()
        super().__init__("127.0.0.1", [])

    def finish_request(self, request, address):
        self.connection.is_secure = request.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE
        if self.connection.is_secure:
            request = self._tls.wrap_socket(request, server_side=True)
        with request:
            super().finish_request(request, address)


def test_a_crawl_delay_holds_although_the_other_scheme_has_no_robots_txt(make_project, tmp_path):
    with TwoSchemeSite(tmp_path / "site.pem") as site:
        rules = Reply("User-agent: *\nCrawl-delay: 0.5\n")
        site.route("/robots.txt", lambda _: rules if site.connection.is_secure else Reply("", 404))
        secure = site.url.replace("http:", "https:")
        site.shop({"/a": 1, "/b": 1})
        site.links("/", [site.url + "/old"])
        site.links("/old", [secure + "/a", secure + "/b"])
        run = make_project(site).crawl(SHOP + f"    start_urls = [{secure + '/'!r}]\n", OBEY)
    assert [hit.status for hit in run.visits("/robots.txt")] == [200, 404]
    assert len(run.items) == 2
    assert min(later.time_s - earlier.time_s for earlier, later in pairwise(run.hits)) >= 0.5


def test_a_cached_503_for_robots_txt_is_read_again(project, site):
    project.settings |= OBEY | {"HTTPCACHE_ENABLED": True, "RETRY_ENABLED": False}
    site.shop({"/a": 1, "/private": 1})
    site.page("/robots.txt", status=503)
    assert project.crawl(SHOP).paths == ["/robots.txt"]
    site.page("/robots.txt", "User-agent: *\nDisallow: /private\n")
    assert project.crawl(SHOP).items == [offer("/a", 1)]


def test_a_redirected_robots_txt_is_followed_although_the_spider_handles_301(
    project, site, other_site
):
    site.shop({"/a": 1, "/private": 1})
    site.redirect("/robots.txt", other_site.url + "/moved", 301)
    other_site.redirect("/moved", "/rules", 302)
    other_site.page("/rules", "User-agent: *\nDisallow: /private\n")
    spider = SHOP + "    handle_httpstatus_list = [301]\n    allowed_domains = ['127.0.0.1']\n"
    assert project.crawl(spider, OBEY).paths == ["/robots.txt", "/moved", "/rules", "/", "/a"]


def test_a_robots_txt_that_redirects_in_a_loop_forbids_nothing(project, site):
    site.shop({"/a": 1})
    site.redirect("/robots.txt", "/robots.txt")
    assert project.crawl(SHOP, OBEY).items == [offer("/a", 1)]


@pytest.mark.parametrize(
    "route",
    [
        "meta={'proxy': PROXY.replace('//', '//user:secret@')}",
        "meta={'proxy': PROXY}, headers={'Proxy-Authorization': 'Basic dXNlcjpzZWNyZXQ='}",
    ],
    ids=["url", "header"],
)
def test_robots_txt_and_its_sitemap_go_through_the_proxy(project, site, other_site, route):
    site.page("/robots.txt", status=503)
    rules = f"User-agent: *\nDisallow: /private\nSitemap: {site.url}/sitemap.xml\n"
    other_site.page(site.url + "/robots.txt", rules)
    other_site.page(site.url + "/a", product_html("/a", 1))
    other_site.page(site.url + "/sitemap.xml", "<urlset/>", content_type="text/xml")
    spider = f"""
    PROXY = {other_site.url!r}

    class Shop(Base):
        async def start(self):
            for path in ("/a", "/private"):
                yield Request(SITE + path, {route})

        def parse(self, response):
            yield product(response)
    """
    run = project.crawl(spider, OBEY)
    assert run.items == [offer("/a", 1)]
    assert run.paths[:2] == [site.url + "/robots.txt", site.url + "/a"]
    assert {hit.site for hit in run.hits} == {other_site}
    assert {hit.headers["Proxy-Authorization"] for hit in run.hits} == {"Basic dXNlcjpzZWNyZXQ="}


def test_the_rules_of_an_earlier_run_hold_while_robots_txt_fails(project, site, state):
    project.settings |= OBEY | {"RETRY_ENABLED": False}
    site.shop({"/a": 1, "/private": 1})
    site.page("/robots.txt", "# caf\u00e9\nUser-agent: *\nDisallow: /private\nCrawl-delay: 0.2\n")
    project.crawl(SHOP)
    site.shop({"/a": 2, "/private": 2})
    site.page("/robots.txt", status=503)
    run = project.crawl(SHOP)
    assert (run.items, run.visits("/private")) == ([offer("/a", 2)], [])
    assert run.visit("/a").time_s - run.visit("/").time_s >= 0.19


def test_a_robots_txt_that_has_failed_for_thirty_days_forbids_nothing(project, site):
    project.settings |= OBEY | {"RETRY_ENABLED": False}
    site.shop({"/a": 1})
    site.page("/robots.txt", status=500)
    for project.days_ahead in (0, 29):
        assert set(project.crawl(SHOP, fails=None, errors=True).paths) == {"/robots.txt"}
    project.days_ahead = 31
    assert project.crawl(SHOP).items == [offer("/a", 1)]
