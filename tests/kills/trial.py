"""One state that is crawled and killed several times, then crawled to the end and checked.

A seed decides the edits, the outages and after how many requests each kill comes. Where in its
work a process is by then depends on the machine.
"""

import json
import time
from contextlib import ExitStack
from random import Random

from tests.harness.dataset import KEY, LISTS, replayed
from tests.harness.project import Project
from tests.harness.redis_server import RedisServer
from tests.harness.site import Reply, Site
from tests.harness.targets import SECRET, mirrored
from tests.harness.workers import constants, shared
from tests.kills.shop import Shop

# Silence for half of a lease is taken for an outage of Redis, so polls are shortened with it.
SPIDER = (
    constants("storage.redis.store", LEASE_S=1.0, POLL_S=0.05)
    + constants("dataset.follower", POLL_S=0.05, TURN_S=1.0)
    + LISTS
    + "    start_urls = [SITE + '/', SITE + '/products']\n"
)
REQUESTS = 18  # about those of a whole run


def run_trial(folder, seed, kills):
    """Raise ``AssertionError``, or say what was tried. Odd seeds use Redis."""
    folder.mkdir(parents=True)
    with ExitStack() as stack:
        site, hook = (stack.enter_context(Site("127.0.0.1", [])) for _ in range(2))
        project = stack.enter_context(Project(folder / "project", site))
        if seed % 2:
            project.settings |= shared(stack.enter_context(RedisServer(folder / "redis")))
        trial = _Trial(project, hook, Random(seed), changes_meanwhile=seed % 4 > 1)
        while trial.kills < kills:
            trial.crawl_and_kill()
        return f"{'Redis' if seed % 2 else 'SQLite'}, {trial.check()}"


class _Trial:
    def __init__(self, project, hook, rng, *, changes_meanwhile):
        self.kills = 0
        self._project, self._rng = project, rng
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

    def crawl_and_kill(self):
        rng = self._rng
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
        if self._changes_meanwhile:
            self._shop.change()
        self._wait_for(run, kill_after)
        time.sleep(delay_s)
        assert run.kill().status in (0, -9), run.log
        assert not run.lines("ERROR|CRITICAL"), run.log
        self.kills += run.status != 0
        if database_is_away:
            hidden.rename(self._database)

    def check(self):
        project, expected = self._project, self._shop.items
        self._hook_fault = None
        # Pages that failed are backing off, and a 404 may need a second visit.
        for project.days_ahead in (1, 2):
            self._runs.append(project.crawl(SPIDER))
        project.command("export", "shop", "-o", "export.jl")
        lines = project.command("changes", "shop", "--items").stdout.splitlines()
        events = list(map(json.loads, lines))
        signals = [signal for run in self._runs for signal in run.events("item_signal")]
        emitted = {item["name"]: item for run in self._runs for item in run.events("item")}

        _require_equal("export", {x["name"]: x for x in project.feed("export.jl")}, expected)
        _require_equal("events", replayed(events), expected)
        _require_equal("mirror", mirrored(project.settings["FEDFRESH_MIRROR"]), expected)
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
            f"{self.kills} kills in {len(self._runs)} runs, {len(events)} events, "
            f"of which {repeats[0]} signalled and {repeats[1]} posted again"
        )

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
