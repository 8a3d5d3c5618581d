"""One state that is crawled and killed several times, then crawled to the end and checked.

The shop then breaks. No kill may publish what is held, nor lose it once it has been approved.

A seed decides the edits, the outages and after how many requests each kill comes. Where in its
work a process is by then depends on the machine.
"""

import json
import time
from contextlib import ExitStack
from functools import partial
from random import Random

from scrapy_fedfresh.coordinator import orders
from scrapy_fedfresh.storage.holds import HoldBook
from tests.harness.dataset import KEY, LISTS, replayed
from tests.harness.project import Project
from tests.harness.redis_server import RedisServer
from tests.harness.site import Reply, Site
from tests.harness.targets import SECRET, mirrored
from tests.harness.workers import constants, redis_state, shared, sqlite_state
from tests.kills.shop import Shop

# Silence for half of a lease is taken for an outage of Redis, so polls are shortened with it.
SPIDER = (
    constants("storage.redis.store", LEASE_S=1.0, POLL_S=0.05)
    + constants("dataset.follower", POLL_S=0.05, TURN_S=1.0)
    + LISTS
    + "    start_urls = [SITE + '/', SITE + '/products']\n"
)
REQUESTS = 18  # about those of a whole run
FINISHED, NEEDS_ATTENTION, KILLED = 0, 4, -9


def run_trial(folder, seed, kills):
    """Raise ``AssertionError``, or say what was tried. Odd seeds use Redis."""
    folder.mkdir(parents=True)
    with ExitStack() as stack:
        site, hook = (stack.enter_context(Site("127.0.0.1", [])) for _ in range(2))
        project = stack.enter_context(Project(folder / "project", site))
        state = partial(sqlite_state, project)
        if seed % 2:
            server = stack.enter_context(RedisServer(folder / "redis"))
            project.settings |= shared(server)
            state = partial(redis_state, server)
        trial = _Trial(project, state, hook, Random(seed), changes_meanwhile=seed % 4 > 1)
        trial.kill(kills, edits=True)
        trial.check()
        more = max(kills // 3, 1)
        trial.hold(Shop.cut_lists if seed % 3 == 1 else Shop.blank_prices, more)
        trial.approve(more)
        return (
            f"{'Redis' if seed % 2 else 'SQLite'}, {kills} kills, "
            f"{more} more in a hold and {more} in its approval, {trial.check()}"
        )


class _Trial:
    def __init__(self, project, state, hook, rng, *, changes_meanwhile):
        self._project, self._state, self._rng = project, state, rng
        self._changes_meanwhile = changes_meanwhile
        self._shop = Shop(project.site, rng)
        self._runs, self._received = [], []
        self._hook_fault = None
        self._database = project.path / "database"
        self._database.mkdir()
        hook.route("/", self._receive)
        project.settings |= KEY | {
            "CONCURRENT_REQUESTS": 2,
            "FEDFRESH_MIRROR": f"sqlite:///{self._database}/mirror.db",
            "FEDFRESH_WEBHOOK": f"{hook.url}/",
            "FEDFRESH_WEBHOOK_SECRET": SECRET,
        }

    def kill(self, crawls, *, edits=False):
        while crawls:
            crawls -= self._crawl_and_kill(edits)

    def hold(self, damage, kills):
        """Break the shop. Every copy must keep its items, and the hold must outlive each kill."""
        good, first_run, was_held = self._shop.items, len(self._runs), False
        damage(self._shop)
        # The first kills may come before the hold has begun, and the last ones come after.
        for crawls in (kills // 2, None, kills - kills // 2):
            if crawls is None:
                self._crawl(FINISHED, NEEDS_ATTENTION)
                was_held = True
            else:
                self.kill(crawls)
            assert self._holds() or not was_held, "Nothing is held"
            self._require_copies(good)
        for run in self._runs[first_run:]:
            assert all(item == good[item["name"]] for item in run.items), run.items
            assert not run.events("item_signal") + run.events("page_gone"), run.log

    def approve(self, kills):
        """Leave the order, as the command does first, to crawls that are killed as they obey."""
        with self._state() as store:
            orders.post(store, "approve", [(hold.name,) for hold in HoldBook(store).in_force])
        self.kill(kills)

    def _crawl_and_kill(self, edits):
        """Say whether the kill came before the crawl's end."""
        rng = self._rng
        if edits:
            self._shop.change()
        self._hook_fault = rng.choice([None, None, None, "refuses", "hangs up"])
        database_is_away = rng.random() < 0.3
        change_after, kill_after = sorted(rng.randint(0, REQUESTS + 4) for _ in range(2))
        kill_after, delay_s = rng.choice([change_after, kill_after]), rng.expovariate(1 / 0.08)
        hidden = self._database.with_name("away")
        if database_is_away:
            self._database.rename(hidden)
        self._runs.append(run := self._project.start(SPIDER))
        self._wait_for(run, change_after)
        if edits and self._changes_meanwhile:
            self._shop.change()
        self._wait_for(run, kill_after)
        time.sleep(delay_s)
        assert run.kill().status in (FINISHED, NEEDS_ATTENTION, KILLED), run.log
        assert not run.lines("ERROR|CRITICAL"), run.log
        if database_is_away:
            hidden.rename(self._database)
        return run.status == KILLED

    def check(self):
        expected = self._shop.items
        # Pages that failed are backing off, and a 404 may need a second visit.
        for _ in range(2):
            self._crawl(FINISHED)
        assert not self._holds(), self._holds()
        events = self._require_copies(expected)
        signals = [signal for run in self._runs for signal in run.events("item_signal")]
        emitted = {item["name"]: item for run in self._runs for item in run.events("item")}

        _require_equal("pipeline", {name: emitted.get(name) for name in expected}, expected)
        assert [event["cursor"] for event in events] == list(range(1, len(events) + 1))
        told = [[x["op"], x["key"], x["before"], x["after"]] for x in events]
        _require_delivered("signals", signals, told)
        _require_delivered("webhook", self._received, events)
        if not self._changes_meanwhile:  # else a list may shift an entry past a crawl, as any
            removed = {event["key"] for event in events if event["op"] == "remove"}
            assert removed <= self._shop.ever_removed, removed - self._shop.ever_removed
        repeats = len(signals) - len(events), len(self._received) - len(events)
        return (
            f"{len(self._runs)} runs, {len(events)} events, "
            f"of which {repeats[0]} signalled and {repeats[1]} posted again"
        )

    def _crawl(self, *statuses):
        """Crawl to the end, a day later."""
        self._hook_fault = None
        self._project.days_ahead += 1
        self._runs.append(run := self._project.crawl(SPIDER, fails=None))
        assert run.status in statuses, run.log

    def _holds(self):
        with self._state() as store:
            return HoldBook(store).in_force

    def _require_copies(self, expected):
        """Check the export, the events and the mirror, and return the events."""
        project = self._project
        project.command("export", "shop", "-o", "export.jl")
        lines = project.command("changes", "shop", "--items").stdout.splitlines()
        events = list(map(json.loads, lines))
        _require_equal("export", {x["name"]: x for x in project.feed("export.jl")}, expected)
        _require_equal("events", replayed(events), expected)
        _require_equal("mirror", mirrored(project.settings["FEDFRESH_MIRROR"]), expected)
        return events

    def _wait_for(self, run, requests):
        run.wait_until(
            lambda: (
                run.status is not None
                or (len(run.hits) >= requests and "Enabled addons" in run.log)
                or "Closing spider" in run.log
            )
        )

    def _receive(self, hit):
        if self._hook_fault == "refuses":
            return Reply(status=503)
        if len(hit.body) == int(hit.headers["Content-Length"]):
            self._received += json.loads(hit.body)["events"]
        if self._hook_fault == "hangs up":
            raise ConnectionError
        return Reply()


def _require_equal(name, items, expected):
    differing = {
        key: (items.get(key), expected.get(key))
        for key in items.keys() | expected.keys()
        if items.get(key) != expected.get(key)
    }
    assert not differing, f"The {name} and the site differ: {differing}"


def _require_delivered(name, received, events):
    """A delivery may go back and repeat events, but it skips none, and ends with the last."""
    places = {0}  # how many events the receiver may have been brought through
    for event in received:
        reach = min(max(places) + 1, len(events))
        places = {n + 1 for n in range(reach) if events[n] == event}
        assert places, f"The {name} got {event} out of order"
    assert len(events) in places, f"The {name} got {max(places)} of {len(events)} events"
