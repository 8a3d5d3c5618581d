"""Conditional requests, and servers whose validators cannot be believed."""

from email.utils import formatdate
from itertools import count

import pytest

from tests.harness.shop import SHOP, offer, product_html
from tests.harness.site import Reply

pytestmark = pytest.mark.crawl

WATCHFUL = """
class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.detail, errback=self.failed)

    def detail(self, response):
        record("call", response.status)
        yield product(response)

    def failed(self, failure):
        record("call", repr(failure))
"""


@pytest.mark.core
@pytest.mark.parametrize(("whole", "calls"), [(True, [200]), (False, [])])
def test_a_change_followed_by_304s_is_one_change(site, project, whole, calls):
    project.settings["FEDFRESH_WHOLE_RUN"] = whole
    site.shop({"/a": 1}, etag=True)
    project.crawl(WATCHFUL)
    site.product("/a", 2, etag=True)
    runs = [project.crawl(WATCHFUL) for _ in range(3)]
    assert [run.items for run in runs] == [[offer("/a", 2)], [], []]
    assert [run.signals("page_changed") for run in runs] == [["/a"], [], []]
    assert runs[1].visit("/a").status == 304
    assert runs[1].events("call") == calls
    assert runs[1].stats["fedfresh/not_modified"] == 1


@pytest.mark.parametrize("whole", [True, False])
def test_last_modified_is_sent_back_unless_new_code_has_no_stored_body(site, project, whole):
    project.settings["FEDFRESH_WHOLE_RUN"] = whole
    site.shop({"/a": 1}, headers={"Last-Modified": formatdate(1e9, usegmt=True)})
    project.crawl(SHOP)
    edited = SHOP.replace("product(response)", 'product(response) | {"currency": "EUR"}')
    run = project.crawl(edited)
    assert run.visit("/a").conditional == whole
    assert run.items == [offer("/a", 1) | {"currency": "EUR"}]
    assert project.crawl(edited).visit("/a").status == 304


def test_new_nonces_and_validators_around_the_same_price_are_no_change(site, project):
    nonces = count()

    def restless(hit):
        nonce = next(nonces)
        body = product_html("/a", 1, f'<input type="hidden" name="csrf" value="{nonce}">')
        modified = formatdate(1e9 + nonce, usegmt=True)
        return Reply(body, etag=True, headers={"Last-Modified": modified})

    site.links("/", ["/a"])
    site.route("/a", restless)
    project.crawl(SHOP)
    run = project.crawl(SHOP)
    assert (run.items, run.fetches) == ([], {"unchanged": 2})


def test_a_change_behind_a_constant_etag_is_found_and_the_host_loses_trust(site, project):
    site.shop({"/a": 1}, etag="constant")
    project.crawl(SHOP)
    site.product("/a", 2, etag="constant")
    for _ in range(6):
        run = project.crawl(SHOP)
        if run.items:
            break
    assert run.items == [offer("/a", 2)]
    assert run.stats["fedfresh/validators/distrusted_hosts"] == 1

    site.product("/a", 3, etag="constant")
    run = project.crawl(SHOP)
    assert not run.visit("/a").conditional
    assert run.items == [offer("/a", 3)]
