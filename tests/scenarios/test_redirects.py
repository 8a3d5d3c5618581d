"""A page keeps the identity of the request that the spider yielded."""

import pytest

from tests.harness.shop import SHOP, offer, product_html
from tests.harness.site import Reply

pytestmark = pytest.mark.crawl


@pytest.mark.core
def test_a_redirected_page_is_one_page_known_by_its_first_url(site, project):
    site.links("/", ["/old"])
    site.redirect("/old", "/new")
    runs = []
    for price in (1, 1, 2):
        site.product("/new", price)
        runs.append(project.crawl(SHOP))
    assert [sorted(run.paths) for run in runs] == [["/", "/new", "/old"]] * 3
    assert [run.items for run in runs] == [[offer("/new", 1)], [], [offer("/new", 2)]]
    assert runs[0].signals("page_new") == ["/", "/old"]
    assert runs[2].signals("page_changed") == ["/old"]
    assert runs[2].stats["fedfresh/pages"] == 2


def test_a_page_that_sets_a_cookie_and_redirects_to_itself_is_parsed(site, project):
    def gate(hit):
        if hit.headers["Cookie"] == "seen=1":
            return Reply(product_html("/a", 1))
        return Reply(status=302, headers={"Location": "/a", "Set-Cookie": "seen=1"})

    site.links("/", ["/a"])
    site.route("/a", gate)
    assert project.crawl(SHOP).items == [offer("/a", 1)]


@pytest.mark.parametrize("links", [["/x", "/y"], ["/x", "/target"]])
def test_pages_that_lead_to_one_target_emit_its_item_once(site, project, links):
    site.links("/", links)
    site.redirect("/x", "/target")
    site.redirect("/y", "/target")
    for price, expected in [(1, [offer("/target", 1)]), (2, [offer("/target", 2)]), (2, [])]:
        site.product("/target", price)
        assert project.crawl(SHOP).items == expected


def test_validators_do_not_follow_a_redirect_to_another_url(site, project):
    site.shop({"/a": 1}, etag="v1")
    project.crawl(SHOP)
    site.redirect("/a", "/successor")
    site.product("/successor", 2, etag="v1")
    assert project.crawl(SHOP).items == [offer("/successor", 2)]


def test_a_run_ends_when_redirects_loop_or_leave_the_allowed_domains(site, other_site, project):
    site.shop({"/a": 1, "/loop": 1, "/away": 1})
    site.redirect("/loop", "/loop")
    site.redirect("/away", other_site.url + "/elsewhere")
    spider = SHOP + '    allowed_domains = ["127.0.0.1"]\n'
    for expected in ([offer("/a", 1)], []):
        run = project.crawl(spider, {"REDIRECT_MAX_TIMES": 3})
        assert run.items == expected
        assert "/elsewhere" not in run.paths
