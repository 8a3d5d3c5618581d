"""The dates that pages state, from the response to the stored model."""

from email.utils import formatdate
from time import sleep, time

import pytest

from tests.harness.shop import SHOP

pytestmark = pytest.mark.crawl


def test_dates_that_move_with_their_pages_are_believed(site, project):
    paths = ["/a", "/b", "/c", "/d"]

    def publish(price, at):
        headers = {"Last-Modified": formatdate(at, usegmt=True)}
        site.shop(dict.fromkeys(paths, price), headers=headers)

    publish(1, time() - 9000)
    project.crawl(SHOP)
    sleep(3.1)  # a date is taken to be within two seconds of the truth
    publish(2, time())
    sleep(3.1)
    assert len(project.crawl(SHOP).items) == len(paths)
    assert [host["dates_agree"] for host in project.status()["validators"]["hosts"]] == [True]
