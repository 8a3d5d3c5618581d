"""One ``scrapy`` process, and all that can be seen of it while it runs and afterwards."""

import json
import math
import multiprocessing
import os
import re
import signal
import time

from scrapy.settings import default_settings

from tests.harness.probe import run_scrapy

#: A wait fails once no request has come for this long, so a busy machine only slows a long crawl.
TIMEOUT_S = 60
#: This ends the wait for a crawl that would fetch for ever.
LONGEST_WAIT_S = 240

# Importing takes most of a short crawl's time, so commands fork from a process that has done it.
_COMPONENTS = [
    *default_settings.DOWNLOADER_MIDDLEWARES_BASE,
    *default_settings.SPIDER_MIDDLEWARES_BASE,
    *default_settings.EXTENSIONS_BASE,
    *filter(None, default_settings.DOWNLOAD_HANDLERS_BASE.values()),
]
multiprocessing.set_forkserver_preload(
    ["pytest", "numpy", "onnx", "onnxruntime", "scrapy.cmdline", "scrapy.core.engine"]
    + [path.rpartition(".")[0] for path in _COMPONENTS]
    + ["redis", "scrapy_redis.connection", "tldextract", "tests.harness.preloaded"]
    + ["tests.harness.warmed"]
)


class Run:
    def __init__(self, arguments, project_path, path, site, *, fresh, days_ahead=0):
        self._path = path
        self._site = site
        path.mkdir(parents=True)
        for name in ("stdout", "stderr", "events"):
            (path / name).touch()
        self.started_s = time.monotonic()
        self.ended_s = math.inf
        self._process = multiprocessing.get_context("spawn" if fresh else "forkserver").Process(
            target=run_scrapy, args=(arguments, project_path, path, days_ahead)
        )
        self._process.start()

    def __repr__(self):
        return f"<Run logged in {self._path / 'stderr'}>"

    def wait(self, *, fails=False, errors=False):
        """Wait for the end. Say whether the run *fails* (None: it may) or may log *errors*."""
        began_s = time.monotonic()
        while self.status is None and (left_s := self._time_left_s(began_s)) > 0:
            self._process.join(left_s)
        timed_out = self.status is None
        self.kill()
        self._require(not timed_out, "did not end in time")
        self._require(fails in {None, not self.has_finished}, f"ended with status {self.status}")
        self._require(fails or errors or not self.lines("ERROR|CRITICAL"), "logged an error")
        return self

    def wait_until(self, condition):
        began_s = time.monotonic()
        while True:
            running, cpu_s = self.status is None, time.thread_time()
            if condition():
                return self
            self._require(running, "ended before the condition held")
            self._require(self._time_left_s(began_s) > 0, "did not meet the condition in time")
            # A condition that reads a whole store must not take the processor from the crawl.
            time.sleep(max(0.02, 5 * (time.thread_time() - cpu_s)))

    def stop(self, **expectations):
        """Ask for a graceful shutdown, and :meth:`wait` for it."""
        self._process.terminate()
        return self.wait(**expectations)

    def interrupt(self, **expectations):
        """Press Ctrl-C once, and :meth:`wait` for the end."""
        os.kill(self._process.pid, signal.SIGINT)
        return self.wait(**expectations)

    def pause(self):
        os.kill(self._process.pid, signal.SIGSTOP)
        return self

    def resume(self):
        os.kill(self._process.pid, signal.SIGCONT)
        return self

    def kill(self):
        if self.status is None:
            self._process.kill()
            self._process.join()
        self.ended_s = min(self.ended_s, time.monotonic())
        return self

    @property
    def status(self):
        return self._process.exitcode

    @property
    def has_finished(self):
        """A crawl that exits with 4 has run to its end, and asks for attention."""
        return self.status in (0, 4)

    @property
    def stdout(self):
        return (self._path / "stdout").read_text()

    @property
    def log(self):
        return (self._path / "stderr").read_text()

    def lines(self, level, pattern=""):
        """Return the first lines of the log's messages at *level* that match *pattern*."""
        messages = re.findall(rf"^\S+ \S+ \[\S+\] (?:{level}): (.*)", self.log, re.MULTILINE)
        return [message for message in messages if re.search(pattern, message)]

    @property
    def summary(self):
        [summary] = self.lines("INFO", "^Recrawl summary:")
        return summary

    @property
    def items(self):
        """The items that passed every pipeline, sorted."""
        return sorted(self.events("item"), key=lambda item: json.dumps(item, sort_keys=True))

    @property
    def stats(self):
        [stats] = self.events("stats")
        return stats

    @property
    def fetches(self):
        """How many fetches ended in each way, less the ways in which none did."""
        prefix = "fedfresh/fetches/"
        stats = self.stats.items()
        return {key.removeprefix(prefix): n for key, n in stats if key.startswith(prefix) and n}

    def signals(self, name):
        """Return the sorted URLs for which a signal fired; on the main site, just their paths."""
        return sorted(url.removeprefix(self._site.url) for url in self.events(name))

    def events(self, kind):
        """Return what the process passed to ``record(kind, value)``, in order."""
        *whole_lines, _ = (self._path / "events").read_text().split("\n")
        return [value for name, value in map(json.loads, whole_lines) if name == kind]

    @property
    def hits(self):
        """The requests that reached any site during the run, in order."""
        return [hit for hit in self._site.hits if self.started_s <= hit.time_s <= self.ended_s]

    @property
    def paths(self):
        return [hit.path for hit in self.hits]

    def visits(self, path):
        return [hit for hit in self.hits if hit.path == path]

    def visit(self, path):
        """Return the only request for *path*."""
        visits = self.visits(path)
        self._require(len(visits) == 1, f"requested {path} {len(visits)} times")
        return visits[0]

    def _time_left_s(self, began_s):
        active_s = max([began_s, *(hit.time_s for hit in self._site.hits[-1:])])
        return min(active_s + TIMEOUT_S, began_s + LONGEST_WAIT_S) - time.monotonic()

    def _require(self, condition, complaint):
        __tracebackhide__ = True
        assert condition, f"The run {complaint}. The end of its log:\n{self.log[-6000:]}"
