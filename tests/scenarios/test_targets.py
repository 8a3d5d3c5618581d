"""A mirror and a webhook follow the dataset of a real crawl."""

import json
import threading

import pytest
from standardwebhooks import Webhook

from scrapy_fedfresh.storage.items import MIRROR, WEBHOOK
from tests.harness.dataset import KEY, LISTS, replayed, serve_list, stored_events, table
from tests.harness.postgres_server import PASSWORD
from tests.harness.project import ALWAYS_DUE
from tests.harness.shop import SHOP, catalogue
from tests.harness.site import Reply
from tests.harness.targets import SECRET, Receiver, execute, mirrored
from tests.harness.workers import constants, crawl_together, redis_state, shared, sqlite_state

pytestmark = pytest.mark.crawl

ENTRIES = {f"e{number:02}": 1 for number in range(12)}
LATER = {name: 1 for name in ENTRIES if name != "e03"} | {"e07": 2, "new": 3}
IMPATIENT = constants("dataset.follower", PATIENCE_S=0.2)


@pytest.fixture
def receiver(project, other_site):
    receiver = Receiver(other_site)
    project.settings |= KEY | receiver.settings
    return receiver


@pytest.fixture
def file(project):
    project.settings |= KEY | {"FEDFRESH_MIRROR": "sqlite:///shop.db"}
    return f"sqlite:///{project.path}/shop.db"


@pytest.mark.core
def test_the_targets_equal_the_dataset_when_a_run_exits(site, project, receiver, file):
    receiver.replies = [Reply(status=500)]
    for prices in (ENTRIES, LATER):
        serve_list(site, prices)
        run = project.crawl(LISTS)
        assert mirrored(file) == table(prices)
        assert receiver.events == stored_events(lambda: sqlite_state(project))
    # Without a reactor, Scrapy warns of its own download handler.
    assert all("DownloadHandler" in line for line in run.lines("WARNING"))
    for post in receiver.posts:
        assert Webhook(SECRET).verify(post.body, dict(post.headers))["events"]


def test_targets_that_are_away_lose_nothing_and_show_no_secret(
    site, project, receiver, postgres_server
):
    database = postgres_server.new_database()
    project.settings |= {
        "FEDFRESH_MIRROR": database,
        "FEDFRESH_WEBHOOK": receiver.url.replace("//", "//me:hunter2@") + "?token=t0k3n",
        "FEDFRESH_HISTORY": 0,
        "LOG_LEVEL": "DEBUG",
    }
    serve_list(site, ENTRIES)
    runs = [project.crawl(LISTS)]
    serve_list(site, LATER)
    receiver.reply = Reply(status=503)
    postgres_server.stop()
    try:
        runs.append(project.crawl(IMPATIENT + LISTS))
    finally:
        postgres_server.start()
    assert len(runs[-1].lines("WARNING", "is behind.*next run catches up")) == 2
    with sqlite_state(project) as store:
        assert "status 503" in WEBHOOK.read(store).problem
        assert "refused" in MIRROR.read(store).problem
        assert not WEBHOOK.read(store).refused
        assert not MIRROR.read(store).refused
    stored = b"".join(path.read_bytes() for path in project.state_dir.iterdir())

    receiver.reply = Reply()
    for name in ALWAYS_DUE:
        del project.settings[name]
    runs.append(project.crawl(LISTS))
    assert not runs[-1].items
    assert mirrored(database) == replayed(receiver.events) == table(LATER)
    with sqlite_state(project) as store:
        assert WEBHOOK.read(store).problem is MIRROR.read(store).problem is None
    for secret in (PASSWORD, "hunter2", "t0k3n", SECRET.removeprefix("whsec_"), "signed by the"):
        assert not any(secret in run.log for run in runs)
        assert secret.encode() not in stored


def test_a_fill_that_keeps_failing_does_not_hold_the_exit(site, project, file):
    serve_list(site, ENTRIES)
    project.crawl(LISTS)
    refuse = "CREATE TRIGGER no BEFORE INSERT ON shop BEGIN SELECT RAISE(ABORT, 'full'); END"
    execute(file, "DELETE FROM shop WHERE name = 'e00'", refuse)
    run = project.crawl(IMPATIENT + LISTS)
    assert len(run.lines("WARNING", "mirror cannot take events.*full")) == 1
    assert len(run.lines("WARNING", "so it is filled again")) == 1
    assert run.lines("WARNING", "mirror is behind.*full")
    with sqlite_state(project) as store:
        assert MIRROR.read(store).refused


def test_a_pause_that_a_webhook_asks_for_outlasts_the_run(site, project, receiver):
    serve_list(site, ENTRIES)
    receiver.replies = [Reply(status=429, headers={"Retry-After": 3600})]
    for _ in range(2):
        assert project.crawl(LISTS).lines("WARNING", "webhook is behind.*status 429")
    assert len(receiver.posts) == 1
    project.days_ahead = 1
    project.crawl(LISTS)
    assert replayed(receiver.events) == table(ENTRIES)


def test_a_continuous_crawl_feeds_its_mirror_and_a_frozen_webhook_does_not_hold_it(
    site, other_site, project, receiver, file
):
    thaw = threading.Event()
    other_site.route("/hook", lambda hit: thaw.wait() and Reply())
    serve_list(site, ENTRIES)
    never = constants("dataset.webhook", TIMEOUT_S=999) + constants(
        "dataset.follower", SILENCE_S=999
    )
    settings = {
        "FEDFRESH_MODE": "continuous",
        "FEDFRESH_MIN_INTERVAL": 1,
        "FEDFRESH_MAX_INTERVAL": 1,
    }
    run = project.start(never + IMPATIENT + LISTS, settings)
    run.wait_until(lambda: any(hit.method == "POST" for hit in run.hits))
    run.wait_until(lambda: mirrored(file) == table(ENTRIES))
    assert run.stop().lines("WARNING", "webhook is behind")
    thaw.set()


def test_workers_deliver_each_event_once_and_in_order(
    site, project, receiver, redis_server, postgres_server
):
    database = postgres_server.new_database()
    project.settings |= shared(redis_server) | {"FEDFRESH_MIRROR": database}
    site.shop(catalogue(60), delay_s=0.02)
    receiver.reply = Reply(delay_s=0.02)
    small = constants("dataset.webhook", MOST_EVENTS=4) + constants("dataset.follower", POLL_S=0.02)
    runs = crawl_together(project, small + SHOP, {"CONCURRENT_REQUESTS": 2})
    assert not [line for run in runs for line in run.lines("WARNING", "mirror|webhook")]
    posted = [event for post in receiver.posts for event in json.loads(post.body)["events"]]
    assert posted == stored_events(lambda: redis_state(redis_server))
    assert mirrored(database) == table(catalogue(60))


def test_what_cannot_work_ends_the_crawl_with_one_message(site, project, file):
    def error(source=LISTS, **settings):
        run = project.crawl(source, settings, fails=True)
        assert "Traceback" not in run.log
        [message] = run.lines("ERROR")
        return message

    serve_list(site, ENTRIES)
    assert "Set FEDFRESH_ITEM_KEY" in error(FEDFRESH_ITEM_KEY="")
    assert "scrapy-fedfresh[mirror]" in error(
        f"import sys\nsys.modules['sqlalchemy'] = None{LISTS}"
    )
    assert not site.hits
    assert not project.state_dir.exists()

    execute(file, "CREATE TABLE shop (name TEXT)")
    before = (project.path / "shop.db").read_bytes()
    assert "Set FEDFRESH_MIRROR_TABLE" in error()
    assert (project.path / "shop.db").read_bytes() == before
    project.crawl(LISTS, {"FEDFRESH_MIRROR_TABLE": "offers"})
    assert mirrored(file, "offers") == table(ENTRIES)
