import json
import socketserver
import threading
import time
from base64 import b64encode
from contextlib import closing
from email.utils import formatdate
from itertools import islice

import pytest
import standardwebhooks
from scrapy.settings import Settings

from scrapy_fedfresh.dataset import follower, webhook
from scrapy_fedfresh.dataset.follower import Follower, TargetError
from scrapy_fedfresh.dataset.webhook import Webhook
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.items import WEBHOOK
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


@pytest.fixture
def run(dataset, tmp_path, monkeypatch):
    """Follow the dataset as the end of a crawl does, and return what is then stored."""
    monkeypatch.setattr(follower, "PATIENCE_S", 0)

    def run(url, proxy=None):
        target = Webhook(url, None, proxy)
        target.begin("shop", dataset.reader.head().last)
        state = tmp_path / "state.sqlite3"
        each = Follower(target, lambda: SqliteStore(state, write=False), dataset.commit)
        each.drain()
        each.thread.start()
        each.thread.join(30)
        each.leave()
        return WEBHOOK.read(dataset.store)

    return run


def refuse(site, receiver, status, is_bad):
    def answer(hit):
        return Reply(status=status) if is_bad(hit.body) else receiver._answer(hit)

    site.route("/hook", answer)


def test_a_batch_that_is_too_large_is_split(dataset, site, receiver, run):
    refuse(site, receiver, 413, lambda body: len(body) > 64_000)
    run(receiver.url)
    dataset.write({f"k{number}": {"text": "x" * 1000} for number in range(150)})
    delivery = run(receiver.url)
    assert receiver.events == dataset.events()
    assert (delivery.set_aside, delivery.problem, delivery.refused) == (0, None, False)


@pytest.mark.parametrize("status", [400, 413, 422])
def test_an_event_that_is_refused_blocks_no_other(dataset, site, receiver, run, status):
    refuse(site, receiver, status, lambda body: len(body) > 64_000)
    big, small = {"text": "x" * 120_000}, {"text": "x"}
    dataset.write({"a": small, "b": big, "c": small, "d": small})
    delivery = run(receiver.url)
    assert list(replayed(receiver.events)) == ["a", "c", "d"]
    assert (delivery.set_aside, delivery.set_aside_examples) == (1, ["b"])
    assert (delivery.cursor, delivery.problem, delivery.refused) == (4, None, False)

    dataset.write({"a": big, "c": big})
    delivery = run(receiver.url)
    assert (delivery.set_aside, delivery.refused) == (3, True)  # none of this run got through

    dataset.write({"a": None, "c": {"text": "mended"}})
    delivery = run(receiver.url)
    last = [(x["op"], x["key"], x["before"], x["after"]) for x in receiver.events[-2:]]
    assert last == [("remove", "a", None, None), ("change", "c", None, {"text": "mended"})]
    assert (delivery.set_aside, delivery.refused) == (3, False)


@pytest.mark.parametrize("is_fill", [True, False])
def test_events_that_always_get_a_server_error_block_no_other(
    dataset, site, receiver, run, is_fill
):
    refuse(site, receiver, 500, lambda body: b"poison" in body)
    if not is_fill:
        run(receiver.url)
    dataset.write({"a": {}} | {f"p{number}": {"text": "poison"} for number in range(5)})
    for _ in range(4):
        delivery = run(receiver.url)
    assert (list(replayed(receiver.events)), delivery.set_aside) == (["a"], 0)
    dataset.write({"b": {}, "c": {}})
    for _ in range(2):
        delivery = run(receiver.url)
    assert [event["key"] for event in receiver.events] == ["a", "b", "c"]
    assert (delivery.set_aside, delivery.problem, delivery.errors) == (5, None, 0)


@pytest.mark.parametrize("failures", range(3, 9))
def test_a_receiver_that_fails_on_all_events_for_a_while_loses_none(
    dataset, site, receiver, run, failures
):
    run(receiver.url)
    left = iter(range(failures, 0, -1))
    refuse(site, receiver, 500, lambda body: b"cursor" in body and next(left, 0))
    for number in range(3):
        dataset.write({"a": {"n": number}})
    for _ in range(6):
        delivery = run(receiver.url)
    assert (receiver.events[-3:], delivery.set_aside) == (dataset.events(), 0)


def test_a_413_is_heard_from_a_server_that_hangs_up_on_the_body(dataset, run):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n"))
            size = int(head.partition(b"Content-Length: ")[2].split()[0])
            status = 413 if size > 1000 else self.rfile.read(size) and 204
            self.wfile.write(b"HTTP/1.0 %d X\r\n\r\n" % status)

    dataset.write({"big": {"text": "x" * 10_000_000}, "small": {}})
    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        delivery = run(f"http://127.0.0.1:{server.server_address[1]}/")
        server.shutdown()
    assert (delivery.cursor, delivery.set_aside_examples) == (2, ["big"])


@pytest.mark.parametrize(
    ("status", "refused"), [(400, True), (401, True), (404, True), (429, False), (503, False)]
)
def test_a_webhook_that_takes_nothing_loses_nothing(dataset, receiver, run, status, refused):
    dataset.write({f"k{number}": {"n": number} for number in range(5)})
    receiver.reply = Reply(status=status)
    delivery = run(receiver.url)
    assert (delivery.refused, delivery.set_aside) == (refused, 0)
    assert str(status) in delivery.problem
    receiver.reply = Reply()
    delivery = run(receiver.url)
    assert (delivery.refused, delivery.problem) == (False, None)
    assert receiver.events == dataset.events()


def test_410_stops_delivery_until_the_url_changes(dataset, receiver, run, caplog):
    dataset.write({"a": {"n": 1}})
    receiver.replies = [Reply(status=410)]
    for _ in range(2):
        caplog.clear()
        assert run(receiver.url).refused
        [message] = caplog.messages
        assert "410 (Gone), so delivery has stopped" in message
    assert len(receiver.posts) == 1
    assert not run(receiver.url + "?again").refused
    assert receiver.events == dataset.events()


def test_a_corrected_url_hears_of_the_removals_that_it_missed(dataset, site, receiver, run):
    dataset.write({name: {"n": 1} for name in "abcde"})
    run(receiver.url)
    dataset.write({"e": None})
    run(receiver.url)
    moved = Receiver(site, "/moved")
    site.redirect("/hook", "/moved", 308)
    dataset.write({"a": None, "b": None, "c": {"n": 2}})
    assert run(receiver.url).refused
    assert run(site.url + "/misspelt").refused
    assert not run(moved.url).refused
    heard = [(event["op"], event["key"]) for event in moved.events]
    assert heard == [("add", "d"), ("remove", "a"), ("remove", "b"), ("add", "c")]


def test_a_proxy_is_used_only_when_asked_for(dataset, other_site, receiver, run, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", other_site.url)
    proxy = Receiver(other_site, receiver.url)
    dataset.write({"a": {}})
    run(receiver.url)
    assert (len(receiver.posts), len(proxy.posts)) == (1, 0)
    dataset.write({"b": {}})
    run(receiver.url, other_site.url)
    assert (len(receiver.posts), len(proxy.posts)) == (1, 1)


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
