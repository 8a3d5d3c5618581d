"""The dates that pages state, from the response to the stored model."""

from email.utils import formatdate
from time import time

import pytest

from tests.harness.probe import DAY_S
from tests.harness.shop import SHOP

pytestmark = pytest.mark.crawl


def test_dates_that_move_with_their_pages_are_believed(site, project):
    paths = ["/a", "/b", "/c", "/d"]

    def publish(price, at):
        headers = {"Last-Modified": formatdate(at, usegmt=True)}
        site.shop(dict.fromkeys(paths, price), headers=headers)

    half_past = time() // 3600 * 3600 + 1800  # a date on the hour is taken to be vague
    publish(1, half_past - 2 * DAY_S)
    project.days_ahead = -1  # the site's clock is the true one, and no date may be ahead of it
    project.crawl(SHOP)
    publish(2, half_past - DAY_S / 2)
    project.days_ahead = 0
    assert len(project.crawl(SHOP).items) == len(paths)
    assert [host["dates_agree"] for host in project.status()["validators"]["hosts"]] == [True]
