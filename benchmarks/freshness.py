"""Measure freshness on recorded change histories, and print Markdown tables.

    python benchmarks/freshness.py TRACE_DIR policies --start 2025-08-04 --end 2026-08-03

Results are kept in --cache under their arguments. Empty it after a change to the code.
It needs the "benchmarks" extra.
"""

import argparse
import hashlib
import json
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
import psutil

from scrapy_fedfresh.dates import DAY_S, parse_time
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.lab.metrics import mean_ratio
from scrapy_fedfresh.lab.replay import POLICIES, Setup, replay
from scrapy_fedfresh.lab.sitemap import Hinting
from scrapy_fedfresh.lab.trace import find_traces, load_traces
from scrapy_fedfresh.model.change_model import Parts
from scrapy_fedfresh.settings import parse_duration

NEWCOMER_S = 28 * DAY_S
PLOTTED = {"federated": "scrapy-fedfresh", "rate-per-page": "Rate per page"}
PLOTTED["round-robin"] = "Round robin"
HINTS = {
    "none": [],
    **{manner: ["--hints", manner] for manner in ("honest", "now", "frozen")},
    "half": ["--hint-recall", "0.5"],
    "false-alarms": ["--hint-false-alarms", "0.01"],
    "late": ["--hint-delay", "6h"],
}
CARDS = {
    "none": None,
    "all": Hinting(),
    "half": Hinting(recall=0.5),
    "late": Hinting(delay_s=DAY_S / 4),
    "useless": Hinting("frozen"),
}


class Lab:
    def __init__(self, options):
        self.options = options
        self.files = find_traces([options.traces])
        if unknown := set(options.sites) - set(self.files):
            sys.exit(f"There is no trace of {', '.join(sorted(unknown))} in {options.traces}.")
        self.files = {name: self.files[name] for name in sorted(options.sites or self.files)}
        self.intervals = options.intervals or ["1d", "7d"]

    def replay(self, interval, *extra, policy="federated"):
        """Return the command's report, with its wall time and peak memory."""
        arguments = [*map(str, self.files.values()), "--policy", policy, *extra]
        shared = {name: getattr(self.options, name) for name in ("start", "end", "seed")}
        for name, value in (shared | {"interval": interval}).items():
            arguments += [] if value is None else [f"--{name}", str(value)]
        jobs = ["--jobs", str(self.options.jobs)] if self.options.jobs else []
        label = " ".join([policy, interval or "no budget", *extra])
        return self.cached(label, arguments, lambda: run_command([*arguments, *jobs]))

    def cached(self, label, key, compute):
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]
        path = self.options.cache / f"{digest}.json"
        if not path.exists():
            print(f"Replaying {label}", file=sys.stderr)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(compute(), indent=2))
        return json.loads(path.read_text())


def run_command(arguments):
    command = [sys.executable, "-m", "scrapy", "fedfresh", "replay", *arguments, "--json"]
    began, peak_bytes = time.monotonic(), 0
    with tempfile.TemporaryFile() as output, psutil.Popen(command, stdout=output) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in family))
            time.sleep(0.1)
        if process.returncode:
            sys.exit(process.returncode)
        output.seek(0)
        return json.load(output) | {"wall_s": time.monotonic() - began, "peak_bytes": peak_bytes}


def table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(row)} |")
    print()


def show(value, spec=".3f"):
    return "-" if value is None else format(value, spec)


COLUMNS = {
    "stale_ratio": ("Stale ratio", ".3f"),
    "worst_stale_ratio": ("Worst site", ".3f"),
    "freshness": ("Freshness", ".2%"),
    "estimated_freshness": ("Estimated", ".2%"),
    "fetches": ("Fetches", ",.0f"),
    "polls": ("Readings", ",.0f"),
    "round_robin_fetches": ("Round robin's fetches", ",.0f"),
}


def cells(figures, keys):
    return [show(figures[key], COLUMNS[key][1]) for key in keys]


def by_interval(lab, heading, rows, keys=("stale_ratio", "worst_stale_ratio", "freshness")):
    """Print a table, given each row's figures at each interval."""
    header = [f"{COLUMNS[key][0]}, {interval}" for interval in lab.intervals for key in keys]
    table(
        [heading, *header],
        [
            [name, *(c for figures in row for c in cells(figures, keys))]
            for name, row in rows.items()
        ],
    )


def overall(lab, *extra, policy="federated"):
    return [lab.replay(interval, *extra, policy=policy)["overall"] for interval in lab.intervals]


def policies(lab):
    """Every policy; then ours by site, and what its replay costs."""
    names = lab.options.policies or POLICIES
    by_interval(lab, "Policy", {name: overall(lab, policy=name) for name in names})
    reports = [lab.replay(interval) for interval in lab.intervals]
    rows = {site: [report["sites"][site] for report in reports] for site in lab.files}
    by_interval(lab, "Site", rows, ("stale_ratio", "freshness", "estimated_freshness"))
    table(
        ["Interval", "Estimates within 2 points", "Fetches", "Wall time", "Peak memory"],
        [
            [
                interval,
                f"{sum(map(is_honest, report['sites'].values()))} of {len(lab.files)}",
                f"{report['overall']['fetches']:,}",
                f"{report['wall_s']:.0f} s",
                f"{report['peak_bytes'] / 1e6:.0f} MB",
            ]
            for interval, report in zip(lab.intervals, reports, strict=True)
        ],
    )


def is_honest(site):
    estimate = site["estimated_freshness"]
    return estimate is not None and abs(estimate - site["freshness"]) <= 0.02


def ablation(lab):
    """One part switched at a time."""
    rows = {"Default": overall(lab)}
    for part, on in asdict(Parts()).items():
        switch = "without" if on else "with"
        rows[f"{switch.title()} {part}"] = overall(lab, f"--{switch}", part)
    rows["Without federation"] = overall(lab, policy="local")
    by_interval(lab, "Parts", rows)


def newcomer(lab):
    """A new node's first four weeks, from nothing and from a model that others federated."""
    options = lab.options
    if min(len(lab.files), options.folds) < 2:
        sys.exit("A newcomer needs at least two sites and two folds.")
    key = [list(map(str, lab.files.values())), options.start, options.end, options.seed]
    key += ["newcomer", options.folds, options.joins]
    results = [
        lab.cached(f"newcomers {i}", [*key, i], lambda i=i: join_late(lab, parse_duration(i)))
        for i in lab.intervals
    ]
    columns = [result[start] for result in results for start in ("alone", "federated")]
    rows = [[site, *(show(column.get(site)) for column in columns)] for site in lab.files]
    rows.append(["Geometric mean", *(show(mean_ratio(column.values())) for column in columns)])
    header = [f"{start}, {i}" for i in lab.intervals for start in ("From nothing", "Federated")]
    table(["Stale ratio", *header], rows)


def join_late(lab, interval_s):
    """One federation serves all the sites of a fold, none of which took part in it."""
    options = lab.options
    start, end = (text and parse_time(text) for text in (options.start, options.end))
    whole = next(iter(load_traces(lab.files, start, end).values()))
    joins_at = parse_time(options.joins) if options.joins else (whole.start + whole.end) / 2
    before = load_traces(lab.files, whole.start, joins_at)
    after = load_traces(lab.files, joins_at, min(joins_at + NEWCOMER_S, whole.end))

    def run(traces, policy, weights=None):
        setup = Setup(policy, interval_s, seed=options.seed, weights=weights)
        return replay(traces, setup, jobs=options.jobs)

    def ratios(traces, weights=None):
        sites = run(traces, "local", weights).sites
        return {site: metrics.stale_ratio for site, metrics in sites.items()}

    federated = {}
    for fold in range(min(options.folds, len(after))):
        late = dict(list(after.items())[fold :: options.folds])
        others = {site: trace for site, trace in before.items() if site not in late}
        # A lone site holds no rounds, but training it centrally comes to the same.
        weights = run(others, "federated" if len(others) > 1 else "central").weights
        federated |= ratios(late, weights)
    return {"alone": ratios(after), "federated": federated}


def target(lab):
    """The fetches that hold a target, against round robin's for the same true freshness."""
    report = lab.replay(None, "--target", lab.options.target)
    keys = ("freshness", "estimated_freshness", "fetches", "round_robin_fetches")
    rows, shares = [], []
    for name, site in [*report["sites"].items(), ("All sites", report["overall"])]:
        theirs = site["round_robin_fetches"]
        shares.append(site["fetches"] / theirs if theirs else None)
        rows.append([name, *cells(site, keys), show(shares[-1])])
    rows.append(["Geometric mean", *[""] * len(keys), show(mean_ratio(shares[:-1]))])
    table(["Site", *(COLUMNS[key][0] for key in keys), "Ratio"], rows)


def beta(lab):
    """Freshness and fetches as a fetch gets dearer."""
    rows = {value: overall(lab, "-s", f"FEDFRESH_BETA={value}") for value in lab.options.betas}
    by_interval(lab, "β", {"Default": overall(lab), **rows}, ("freshness", "fetches"))


def cron(lab):
    """Single runs started hourly and daily, against round robin started as often."""
    rows = {
        f"{policy}, every {gap}": overall(lab, "--every", gap, policy=policy)
        for gap in ("1h", "1d")
        for policy in ("round-robin", "federated")
    }
    by_interval(lab, "Runs", rows)


def hints(lab):
    """A simulated sitemap on each site: honest, lying or imperfect. Reading it costs a fetch."""
    rows = {name: overall(lab, *HINTS[name]) for name in lab.options.cases}
    keys = ("stale_ratio", "worst_stale_ratio", "freshness", "estimated_freshness", "polls")
    by_interval(lab, "Hints", rows, keys)


def cards(lab):
    """Simulated lists on each site, whose cards show all, some or none of the changes."""
    options = lab.options
    if not options.sites or len(options.starts) != len(options.sites):
        sys.exit("Give --sites, and one time for each in --starts.")
    starts = dict(zip(options.sites, map(parse_time, options.starts), strict=True))
    keys = ("stale_ratio", "freshness", "estimated_freshness", "polls", "fetches")
    for interval in [None] if options.target else lab.intervals:
        results = {
            case: [read_cards(lab, site, start, interval, case) for site, start in starts.items()]
            for case in options.cases
        }
        heading = f"Cards, {interval or f'target {options.target}'}"
        table(
            [heading, *(COLUMNS[key][0] for key in keys)],
            [[case, *cells(pooled(sites), keys)] for case, sites in results.items()],
        )
        table(
            ["Stale ratio (error of the estimate, in points)", *results],
            [
                [site, *(ratio_and_error(sites[place]) for sites in results.values())]
                for place, site in enumerate(starts)
            ],
        )


def read_cards(lab, site, start, interval, case):
    options = lab.options
    end = start + options.weeks * 7 * DAY_S

    def compute():
        setup = Setup(
            "local",
            interval and parse_duration(interval),
            seed=options.seed,
            settings=Policy(target=options.target),
            hinting=CARDS[case],
            cards=True,
        )
        traces = load_traces({site: lab.files[site]}, start, end)
        return asdict(replay(traces, setup, jobs=1).sites[site])

    key = ["cards", str(lab.files[site]), start, end, interval, options.target, options.seed, case]
    return lab.cached(f"{site}, cards: {case}", key, compute)


def pooled(sites):
    pages = [site["pages"] for site in sites]
    return {
        "stale_ratio": mean_ratio(site["stale_ratio"] for site in sites),
        **{key: sum(site[key] for site in sites) for key in ("polls", "fetches")},
        **{
            key: np.average([site[key] for site in sites], weights=pages)
            for key in ("freshness", "estimated_freshness")
        },
    }


def ratio_and_error(site):
    error = 100 * (site["estimated_freshness"] - site["freshness"])
    return f"{show(site['stale_ratio'], '.2f')} ({error:+.1f})"


def plot(lab):
    """Freshness against budget, as a picture and a table."""
    from matplotlib.figure import Figure

    lab.intervals = lab.options.intervals or ["14d", "7d", "3d", "1d"]
    lab.intervals.sort(key=parse_duration, reverse=True)
    budgets = [DAY_S / parse_duration(interval) for interval in lab.intervals]
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    fresh, stale = figure.subplots(1, 2)
    rows = {label: overall(lab, policy=policy) for policy, label in PLOTTED.items()}
    for (label, row), marker in zip(rows.items(), "os^", strict=True):
        fresh.plot(budgets, [100 * r["freshness"] for r in row], marker=marker, label=label)
        stale.plot(budgets, [r["stale_ratio"] for r in row], marker=marker)
    fresh.set_ylabel("Freshness of all pages (%)")
    stale.set_ylabel("Stale time against round robin's\n(geometric mean of sites)")
    stale.set_ylim(bottom=0)
    for axes in (fresh, stale):
        axes.set_xscale("log")
        axes.set_xticks(budgets, lab.intervals)
        axes.minorticks_off()
        axes.set_xlabel("Budget: one fetch per page in")
        axes.grid(alpha=0.3)
    fresh.legend()
    lab.options.output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(lab.options.output, dpi=150)
    by_interval(lab, "Policy", rows, ("freshness",))


def parse_options():
    def listed(text):
        return text.split(",")

    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--cache", type=Path, default=Path(".scrapy/freshness"), metavar="DIR")
    common.add_argument("--sites", type=listed, default=[], help="such as a,b (default: all)")
    common.add_argument("--intervals", type=listed, help="default: 1d,7d, and more for the plot")
    common.add_argument("--start")
    common.add_argument("--end")
    common.add_argument("--seed", type=int, default=1)
    common.add_argument("--jobs", type=int)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("traces", type=Path, metavar="TRACE_DIR")
    commands = parser.add_subparsers(required=True)
    add = {}
    for function in (policies, ablation, newcomer, target, beta, cron, hints, cards, plot):
        command = commands.add_parser(function.__name__, help=function.__doc__, parents=[common])
        command.set_defaults(function=function)
        add[function] = command.add_argument
    add[policies]("--policies", type=listed, help="default: all")
    add[newcomer]("--joins", metavar="TIME", help="default: halfway through the window")
    add[newcomer]("--folds", type=int, default=3, help="groups of sites that are held out in turn")
    add[target]("--target", default="0.95")
    add[beta]("--betas", type=listed, default=["0.001", "0.01", "0.1"])
    add[hints]("--cases", nargs="+", choices=HINTS, default=list(HINTS))
    add[cards]("--cases", nargs="+", choices=CARDS, default=list(CARDS))
    add[cards]("--starts", type=listed, default=[], help="when each of --sites begins")
    add[cards]("--weeks", type=int, default=8)
    add[cards]("--target", type=float, help="a freshness to hold, in place of a budget")
    add[plot]("--output", type=Path, default=Path("freshness.svg"))
    return parser.parse_args()


if __name__ == "__main__":
    chosen = parse_options()
    chosen.function(Lab(chosen))
