"""The CPU that federation adds to a crawl, at a round every ten minutes, the most by default.

Three members and a lone crawl run side by side on equal shops, in two phases: at that
interval, for the cost between rounds, and with frequent rounds, for the cost of one. A member's
share is its sync thread's own CPU time over the rest of the same process's, so both see the same
noise. Whole-process figures are printed as a check. The exit status is 1 if the share is above 2%.

It needs a redis-server on PATH, and Linux for the threads' clocks.
"""

import argparse
import os
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
from scrapy import signals
from scrapy.utils.asyncio import create_looping_call
from scrapy.utils.misc import load_object

from scrapy_fedfresh.federation import learner
from scrapy_fedfresh.model.change_model import ChangeModel, Parts
from scrapy_fedfresh.model.network.training import EXAMPLE

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "example_project"))

from localshop.catalogue import MIXED_PACES, stock  # noqa: E402
from localshop.crawl import PATIENCE_S, Crawl, CrawlError  # noqa: E402
from localshop.federation import local_federation  # noqa: E402
from localshop.server import Shop  # noqa: E402

GOAL = 0.02
MEMBERS = 3
DEFAULT_INTERVAL_S = 600
SHORT_INTERVAL_S = 5
WARM_UP_S = 5
FREQUENT_PHASE_S = 30
# Between rounds a member looks at Redis once in this long, so a shorter phase would see no cost.
POLL_S = 60


class Meter:
    """An extension that puts a crawl's CPU times in its stats, in microseconds."""

    def __init__(self, crawler):
        self._crawler = crawler
        self._timer = create_looping_call(self._sample)
        self._first = None
        crawler.signals.connect(self._start, signals.spider_opened)
        crawler.signals.connect(self._stop, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def _start(self):
        self._timer.start(WARM_UP_S, now=False)

    def _sample(self):
        sync = [thread for thread in threading.enumerate() if thread.name == "fedfresh-sync"]
        sync_s = sum(time.clock_gettime(time.pthread_getcpuclockid(each.ident)) for each in sync)
        now = {
            "wall": time.monotonic(),
            "process": time.process_time(),
            "sync": sync_s,
            "rounds": self._crawler.stats.get_value("fedfresh/federation/rounds_done", 0),
        }
        self._first = self._first or now
        self._report("warm_up", self._first["sync"])
        for name, value in now.items():
            self._report(name, value - self._first[name])

    def _stop(self):
        self._timer.stop()
        # A lone crawl has loaded all but the federation's code, so it can time just that.
        started_s = time.thread_time()
        load_object("scrapy_fedfresh.components.federation.FederationSync")
        load_object("scrapy_redis.connection.get_redis_from_settings")
        self._report("imports", time.thread_time() - started_s)

    def _report(self, name, value):
        self._crawler.stats.set_value(f"meter/{name}", round(value * 1e6))


@dataclass(frozen=True)
class Usage:
    """Means over some crawls. The first four cover the time after the warm-up."""

    wall_s: float
    process_s: float
    sync_s: float
    rounds: float
    warm_up_sync_s: float
    imports_s: float

    @classmethod
    def of(cls, crawls):
        names = ("wall", "process", "sync", "rounds", "warm_up", "imports")
        return cls(
            *(fmean(crawl.stat(f"meter/{name}") for crawl in crawls) / 1e6 for name in names)
        )

    @property
    def load(self):
        return self.process_s / self.wall_s


def measure(requests_per_s, duration_s, settings):
    """Return the usage of the members, and of the lone crawl beside them."""
    meter = {"EXTENSIONS": '{"federation_cpu.Meter": 0}'}
    with TemporaryDirectory(prefix="fedfresh-") as name, local_federation(Path(name)) as membership:
        with ExitStack() as running:
            crawls = []
            for number, own in enumerate([{}, *[membership | settings] * MEMBERS]):
                shop = running.enter_context(Shop(stock(MIXED_PACES, seed=0)))
                crawl = Crawl(shop, Path(name, str(number)), requests_per_s, meter | own)
                crawls.append(running.enter_context(crawl))
            end_s = WARM_UP_S + duration_s + 1
            for crawl in crawls:
                crawl.wait_until(lambda shop=crawl.shop: shop.now_s() > end_s, end_s + PATIENCE_S)
        return Usage.of(crawls[1:]), Usage.of(crawls[:1])


def training_s(revisits):
    """Return the CPU that an update takes. The frequent rounds have too few revisits to show it."""
    model = ChangeModel(np.random.default_rng(0), Parts())
    examples = np.zeros(revisits, EXAMPLE)
    examples["features"], examples["hazard"] = model.rng.normal(size=examples["features"].shape), 1
    model.trainer.remember(examples)
    started_s = time.thread_time()
    learner.update(model)
    return time.thread_time() - started_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seconds",
        type=int,
        default=POLL_S,
        help="length of the first phase (60); 660 holds a round",
    )
    parser.add_argument("--rate", type=int, default=10, help="requests a second (10)")
    options = parser.parse_args()
    if options.seconds < POLL_S or options.rate < 1:
        parser.error(f"--seconds must be {POLL_S} or more, and --rate 1 or more")

    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE), os.getenv("PYTHONPATH")]))
    try:
        usual, alone = measure(
            options.rate, options.seconds, {"FEDFRESH_ROUND_INTERVAL": DEFAULT_INTERVAL_S}
        )
        busy, alone_beside_busy = measure(
            options.rate, FREQUENT_PHASE_S, {"FEDFRESH_ROUND_INTERVAL": SHORT_INTERVAL_S}
        )
    except CrawlError as error:
        sys.exit(str(error))
    if not busy.rounds:
        sys.exit("No round was completed, so there is no cost to report.")

    # Over one interval. A round that happened to fall in the first phase is counted in place.
    intervals = usual.wall_s / DEFAULT_INTERVAL_S
    crawl_s = (usual.process_s - usual.sync_s) / intervals
    round_s = busy.sync_s / busy.rounds
    update_s = training_s(options.rate * DEFAULT_INTERVAL_S)
    between_s = max(usual.sync_s - usual.rounds * round_s, 0) / intervals
    share = (between_s + round_s + update_s) / crawl_s
    start_s = alone.imports_s + usual.warm_up_sync_s

    print(f"CPU of a member in ten minutes, at {options.rate} requests a second:")
    print(f"  the crawl       {crawl_s:8.3f} s  (scaled from {usual.wall_s:.0f} s)")
    print(f"  between rounds  {between_s:8.3f} s  (scaled likewise)")
    print(f"  one round       {round_s:8.3f} s  (mean of {busy.rounds:.1f}, {MEMBERS} members)")
    print(f"  its update      {update_s:8.3f} s")
    print(f"Federation adds {share:.2%} (at most {GOAL:.0%}).")
    print(
        f"Starting adds {start_s:.3f} s once: {alone.imports_s:.3f} s of imports, and "
        f"{usual.warm_up_sync_s:.3f} s in the sync thread's first {WARM_UP_S} s."
    )
    for label, minutes in {"one minute": 1, "ten minutes": 10, "an hour": 60}.items():
        print(f"  with it, a crawl of {label}: {share + start_s / (crawl_s * minutes / 10):.2%}")
    print("Whole process after the warm-up, a member's over the lone crawl's (noisy):")
    print(f"  at the default interval  {usual.load / alone.load:.3f}")
    print(f"  with rounds every {SHORT_INTERVAL_S} s    {busy.load / alone_beside_busy.load:.3f}")
    return 0 if share <= GOAL else 1


if __name__ == "__main__":
    sys.exit(main())
