import json
import time
from base64 import b64encode
from contextlib import closing
from email.utils import formatdate
from itertools import islice

import pytest
import standardwebhooks
from scrapy.settings import Settings

from scrapy_fedfresh.dataset import webhook
from scrapy_fedfresh.dataset.follower import TargetError
from scrapy_fedfresh.dataset.webhook import Webhook
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.dataset.feeding import Dataset
from tests.harness.dataset import KEY, replayed
from tests.harness.site import Reply
from tests.harness.targets import SECRET, Receiver


@pytest.fixture
def dataset(tmp_path):
    with closing(SqliteStore(tmp_path / "state.sqlite3", write=True)) as store:
        yield Dataset(store)


@pytest.fixture
def receiver(site):
    return Receiver(site)


def send(dataset, url, key=None):
    list(dataset.steps(Webhook(url, key)))


@pytest.mark.parametrize(
    ("secret", "as_libraries_take_it"),
    [(SECRET, SECRET), ("c2VjcmV0cw", "c2VjcmV0cw"), ("open sésame", "open sésame".encode())],
)
def test_the_reference_library_verifies_a_batch(dataset, receiver, secret, as_libraries_take_it):
    options = Config.from_settings(Settings(KEY | {"FEDFRESH_WEBHOOK_SECRET": secret})).dataset
    dataset.write({"a": {"name": "é\ud800", "count": 10**5000}})
    send(dataset, receiver.url.replace("//", "//me:p%40ss@") + "?to=é ü", options.webhook_secret)
    [post] = receiver.posts
    body = standardwebhooks.Webhook(as_libraries_take_it).verify(post.body, dict(post.headers))
    assert body == {"events": dataset.events()}
    assert post.headers["Authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"
    assert post.path == "/hook?to=%C3%A9%20%C3%BC"


def test_batches_are_bounded_and_a_retry_is_the_same_batch(dataset, receiver):
    dataset.write({"a": {"n": 0}})
    receiver.replies = [Reply(status=500)]
    with pytest.raises(TargetError, match="status 500"):
        send(dataset, receiver.url)
    dataset.write({f"k{number}": {"n": number} for number in range(250)})
    dataset.write({f"text{size}": {"text": "x" * size} for size in (100_000, 50_000, 50_001)})
    send(dataset, receiver.url)
    failed, retried, *_ = receiver.posts
    assert (failed.body, failed.headers["webhook-id"]) == (
        retried.body,
        retried.headers["webhook-id"],
    )
    assert [len(json.loads(x.body)["events"]) for x in receiver.accepted] == [1, 200, 50, 1, 1, 1]
    assert receiver.events == dataset.events()


def test_a_fill_goes_on_after_any_kill_while_the_dataset_changes(open_store, receiver, monkeypatch):
    monkeypatch.setattr(webhook, "MOST_EVENTS", 3)
    monkeypatch.setattr(webhook, "ITEMS_PER_SCAN", 7)
    with open_store() as store:
        dataset = Dataset(store)
        items = {f"k{number}": {"n": 0} for number in range(30)}
        dataset.write(items)
        dataset.write({"k0": None, "k1": {"n": 1}})
        dataset.trim()
        for number in range(2, 20):
            with closing(dataset.steps(Webhook(receiver.url, None))) as steps:
                list(islice(steps, 1 + number % 5))
            items |= (changes := {f"k{number}": None, f"k{31 - number}": {"n": number}})
            dataset.write(changes)
        send(dataset, receiver.url)
    events = receiver.events
    items |= {"k0": None, "k1": {"n": 1}}
    assert replayed(events) == {key: item for key, item in items.items() if item}
    assert [event["op"] for event in events[:29]] == ["add"] * 29
    cursors = [event["cursor"] for event in events]
    assert cursors == sorted(set(cursors))


def test_a_webhook_that_has_missed_events_gets_every_item(dataset, receiver, caplog):
    send(dataset, receiver.url)
    dataset.write({"a": {"n": 1}})
    dataset.trim()
    send(dataset, receiver.url)
    assert replayed(receiver.events) == {"a": {"n": 1}}
    assert "missed events" in caplog.text


def test_a_failure_is_described_and_no_redirect_is_followed(dataset, site, receiver):
    def failure():
        with pytest.raises(TargetError) as caught:
            send(dataset, receiver.url)
        return caught.value

    dataset.write({"a": {}})
    waits = {"120": 120, formatdate(time.time() + 3600, usegmt=True): 3600, "1e99": 86_400}
    for text, wait_s in (waits | {"soon": 0, "-5": 0, "nan": 0}).items():
        receiver.reply = Reply(status=429, headers={"Retry-After": text})
        assert failure().retry_after_s == pytest.approx(wait_s, rel=0.05)
    site.redirect("/hook", "/elsewhere")
    assert "redirects (302)" in str(failure())
    site.hang_up("/hook")
    assert "did not answer" in str(failure())
    assert {hit.path for hit in site.hits} == {"/hook"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FEDFRESH_WEBHOOK", "example.com/hunter2"),
        ("FEDFRESH_WEBHOOK_SECRET", "whsec_hunter2!"),
        ("FEDFRESH_WEBHOOK_KEY", "hunter2"),
        ("FEDFRESH_MIRROR", "me:hunter2@host/db"),
        ("FEDFRESH_MIROR", "postgresql://me:hunter2@host/db"),
    ],
)
def test_a_bad_setting_is_refused_without_being_shown(name, value):
    with pytest.raises(SettingError, match=rf"{name} = \(hidden\) is not") as caught:
        Config.from_settings(Settings(KEY | {name: value}))
    assert "hunter2" not in str(caught.value)
