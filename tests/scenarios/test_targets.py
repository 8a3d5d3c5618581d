"""A mirror and a webhook follow the dataset of a real crawl."""

import pytest
from standardwebhooks import Webhook

from tests.harness.dataset import KEY, LISTS, serve_list, stored_events, table
from tests.harness.targets import SECRET, Receiver, mirrored

pytestmark = pytest.mark.crawl

ENTRIES = {f"e{number:02}": 1 for number in range(12)}


@pytest.fixture
def receiver(project, other_site):
    receiver = Receiver(other_site)
    project.settings |= KEY | receiver.settings
    return receiver


@pytest.mark.core
def test_the_targets_equal_the_dataset_when_a_run_exits(site, project, state, receiver):
    project.settings["FEDFRESH_MIRROR"] = "sqlite:///shop.db"
    later = {name: 1 for name in ENTRIES if name != "e03"} | {"e07": 2, "new": 3}
    for prices in (ENTRIES, later):
        serve_list(site, prices)
        run = project.crawl(LISTS)
        assert not run.lines("WARNING")
        assert mirrored(f"sqlite:///{project.path}/shop.db") == table(prices)
        assert receiver.events == stored_events(state)
    for post in receiver.posts:
        assert Webhook(SECRET).verify(post.body, dict(post.headers))["events"]
