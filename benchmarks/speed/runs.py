"""Starting measured processes, and comparing what they report."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

BENCHMARKS = Path(__file__).resolve().parent.parent
PATIENCE_S = 1800


def fedfresh(directory, **settings):
    own = {"DIR": str(directory), "STATE": "speed"} | settings
    return {"ADDONS": {"scrapy_fedfresh.Addon": 300}} | {f"FEDFRESH_{k}": v for k, v in own.items()}


def run(spider, settings, *, proxy=None, python=None, days_ahead=0, **arguments):
    """Run a spider. Another interpreter, *python*, uses the package that is installed in it."""
    job = json.dumps(
        {"spider": spider, "settings": settings, "arguments": arguments, "days_ahead": days_ahead}
    )
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(BENCHMARKS), None if python else os.getenv("PYTHONPATH")])
    )
    # Cookies would make Scrapy download the public suffix list.
    environment["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""
    if proxy:
        environment["http_proxy"] = proxy
    began_at = time.time()
    # -P keeps a package in the working directory from hiding the other installation's.
    interpreter = [python, "-P"] if python else [sys.executable]
    command = [*interpreter, "-m", "speed.spiders", job]
    output = subprocess.check_output(command, env=environment, timeout=PATIENCE_S)
    figures = json.loads(output) | {"began_at": began_at}
    if figures.get("fetches", 0) < arguments.get("fetches", 0):
        sys.exit(f"A crawl ended after only {figures['fetches']} fetches: {job}")
    return figures


def medians(contenders, repeats):
    """Run the contenders in turn, so that all see the same noise. Each returns named numbers."""
    return medians_of([{name: x() for name, x in contenders.items()} for _ in range(repeats)])


def medians_of(rounds):
    return {
        name: {figure: median(each[name][figure] for each in rounds) for figure in figures}
        for name, figures in rounds[0].items()
    }


def show(title, results):
    print(title)
    for name, figures in results.items():
        print(f"  {name:28}", "  ".join(f"{key} {value:,.2f}" for key, value in figures.items()))


def judge(most, values):
    """Print how each named value stands against its bound, and say whether all are within it."""
    for label, value in values.items():
        print(f"  {label}: {value:,.2f} (at most {most}): {'met' if value <= most else 'MISSED'}")
    return max(values.values()) <= most
