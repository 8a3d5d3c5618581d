"""The commands' time on a large state, and what the entry point adds to Scrapy's own."""

import resource
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from scrapy_fedfresh.storage.sqlite import state_path
from speed import scale, states
from speed.runs import PATIENCE_S, fedfresh, judge, medians, run, show
from speed.web import serving, url_of

FETCHES = 300
MOST_RATIOS = {"status": 2, "explain": 2, "report": 10}
MOST_VERSION_RATIO = 1.05
# Both sides run this, and the name that it is given is left out of Scrapy's entry points.
_VERSION = """
import sys
import scrapy.cmdline as cmdline

found = cmdline.entry_points(group="scrapy.commands")
assert "fedfresh" in found.names, "scrapy-fedfresh is not installed"
cmdline.entry_points = lambda group: [each for each in found if each.name != sys.argv[1]]
cmdline.execute(["scrapy", "version"])
"""


def commands(options):
    """Time of status, explain and report against an empty store, and of `scrapy version`."""
    verdicts = []
    with TemporaryDirectory() as empty, TemporaryDirectory() as large:
        shutil.copy(
            scale.built(options, options.pages, "fetched"), state_path(Path(large), "speed")
        )
        _crawl(empty, 1, 1)  # explain needs a page
        _crawl(large, options.pages, FETCHES)
        arguments = {"explain": [url_of(0, states.HOSTS)], "report": ["-o", "report.html"]}
        for verb, most in MOST_RATIOS.items():
            measure = partial(_verb, verb, arguments.get(verb, []))
            contenders = {
                "empty": partial(measure, empty),
                f"{options.pages:,} pages": partial(measure, large),
            }
            verdicts.append(_compare(verb, contenders, most, options.repeats))
        contenders = {
            "without the entry point": partial(_timed, ["-c", _VERSION, "fedfresh"], empty),
            "with it": partial(_timed, ["-c", _VERSION, ""], empty),
        }
        # The difference is small, and takes more runs to tell from noise.
        verdicts.append(
            _compare("scrapy version", contenders, MOST_VERSION_RATIO, 3 * options.repeats)
        )
    return all(verdicts)


def _crawl(directory, pages, fetches):
    """Have a real crawl write the summary and the model, as any state in use has them."""
    with serving(pages, hosts=states.HOSTS, size_bytes=0) as proxy:
        start_urls = [url_of(0, states.HOSTS)]
        settings = fedfresh(directory, WHOLE_RUN=False)
        run("shop", settings, proxy=proxy, start_urls=start_urls, fetches=fetches)


def _verb(verb, arguments, directory):
    settings = ["-s", f"FEDFRESH_DIR={directory}", "-s", "FEDFRESH_STATE=speed"]
    return _timed(["-m", "scrapy", "fedfresh", verb, "shop", *arguments, *settings], directory)


def _timed(arguments, directory):
    began_s, began_cpu_s = time.perf_counter(), children_cpu_s()
    subprocess.run(
        [sys.executable, *arguments],
        cwd=directory,
        stdout=subprocess.DEVNULL,
        check=True,
        timeout=PATIENCE_S,
    )
    return {"wall s": time.perf_counter() - began_s, "CPU s": children_cpu_s() - began_cpu_s}


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _compare(title, contenders, most, repeats):
    results = medians(contenders, repeats)
    show(title, results)
    base, other = results.values()
    return judge(most, {f"ratio, {clock}": other[clock] / base[clock] for clock in base})
