"""``scrapy fedfresh replay``."""

import argparse
import json
import os
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from pathlib import Path
from statistics import fmean
from typing import Any, get_args

from rich.table import Table
from scrapy.settings import SETTINGS_PRIORITIES, Settings

from scrapy_fedfresh.commands.experiments import at_least, make_directory, print_wide, progress_bar
from scrapy_fedfresh.commands.printing import brief
from scrapy_fedfresh.dates import DAY_S, format_time, parse_time
from scrapy_fedfresh.errors import FedfreshError, SettingError
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.lab.members import Lie, Sharing
from scrapy_fedfresh.lab.metrics import Metrics, mean_ratio
from scrapy_fedfresh.lab.replay import OURS, POLICIES, Setup, replay
from scrapy_fedfresh.lab.sitemap import Hinting, Manner
from scrapy_fedfresh.lab.trace import find_traces, load_traces
from scrapy_fedfresh.model.change_model import Parts
from scrapy_fedfresh.settings import Config, parse_duration
from scrapy_fedfresh.settings.table import read_given
from scrapy_fedfresh.settings.values import parse_non_negative, parse_share, parse_share_or_zero

_PARTS = [part.name for part in fields(Parts)]
_OPTION_FOR = {"FEDFRESH_BUDGET": "--interval", "FEDFRESH_MODE": "--every"}
_HINT_OPTIONS = {
    "--hint-recall": ("recall", parse_share, "SHARE", "changes that get a hint (default: 1)"),
    "--hint-false-alarms": (
        "false_alarms_per_day",
        parse_non_negative,
        "N",
        "false hints for each page in a day (default: 0)",
    ),
    "--hint-delay": ("delay_s", parse_duration, "DURATION", "until a hint shows (default: 0)"),
}


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("traces", nargs="+", type=Path, metavar="TRACE", help="a site's CSV file, or a directory")
    add("--start", type=parse_time, metavar="TIME", help="default: where the traces begin")
    add("--end", type=parse_time, metavar="TIME", help="default: the last event")
    add(
        "--interval",
        type=_duration,
        metavar="DURATION",
        help="allow the fetches that would visit each page this often (default: 1d)",
    )
    add(
        "--target",
        type=parse_share,
        metavar="SHARE",
        help="hold this freshness, with no budget unless --interval is given",
    )
    add(
        "--policy",
        choices=POLICIES,
        default="federated",
        metavar="NAME",
        help=f"{', '.join(POLICIES)} (default: federated)",
    )
    add("--every", type=_duration, metavar="DURATION", help="crawl in runs this far apart")
    for name, dest, state in (("--without", "parts_off", "off"), ("--with", "parts_on", "on")):
        text = f"turn {state} some of {','.join(_PARTS)}"
        add(name, dest=dest, type=_parts, action="extend", default=[], metavar="PARTS", help=text)
    add(
        "--hints",
        choices=get_args(Manner),
        help="give each site a sitemap whose dates are honest, always now, or frozen",
    )
    for name, (field, parse, metavar, text) in _HINT_OPTIONS.items():
        add(name, dest=field, type=parse, metavar=metavar, help=text)
    add("--dates", action="store_true", help="have each fetch show when its page last changed")
    add("--nodes", type=at_least(1), metavar="K", help="give each site K nodes that pass notices")
    add(
        "--overlap",
        type=parse_share_or_zero,
        metavar="SHARE",
        help="of the pages that each node but the first has (default: 1)",
    )
    add("--liar", choices=get_args(Lie), help="have the last node say this of all that it fetches")
    add("--seed", type=at_least(0), default=1, metavar="N", help="default: 1")
    add("--jobs", type=at_least(0), metavar="N", help="processes (default: one for each core)")
    add("--fetch-log", type=Path, metavar="DIR", help="write each site's fetches to DIR/SITE.csv")


def run(opts: argparse.Namespace, settings: Settings) -> None:
    setup = _setup(opts, settings)
    files = find_traces(opts.traces)
    traces = load_traces(files, opts.start, opts.end)
    logs = _log_paths(opts.fetch_log, files) if opts.fetch_log else None
    with progress_bar() as progress:
        task = progress.add_task("Replaying", total=1)
        result = replay(
            traces,
            setup,
            logs=logs,
            jobs=opts.jobs,
            on_progress=lambda share: progress.update(task, completed=share),
        )
    trace = next(iter(traces.values()))
    report = {
        "policy": setup.policy,
        "start": format_time(trace.start),
        "end": format_time(trace.end),
        "interval_s": setup.interval_s,
        "target": setup.settings.target,
        "every_s": opts.every,
        "seed": setup.seed,
        "parts": asdict(setup.parts) if setup.policy in OURS else None,
        "hints": setup.hinting and asdict(setup.hinting),
        "dates": setup.dates,
        "sharing": setup.sharing and asdict(setup.sharing),
        "sites": {name: asdict(metrics) for name, metrics in result.sites.items()},
        "overall": _overall(list(result.sites.values())),
    }
    if opts.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)


def _setup(opts: argparse.Namespace, settings: Settings) -> Setup:
    policy = _policy(opts, settings)
    if both := set(opts.parts_on) & set(opts.parts_off):
        raise FedfreshError(f"--with and --without both name {min(both)}. Keep one.")
    switches = dict.fromkeys(opts.parts_on, True) | dict.fromkeys(opts.parts_off, False)
    hinting = _hinting(opts)
    default = replace(Config.from_settings(Settings()).policy, target=None)
    if opts.policy not in OURS and (switches or hinting or policy != default):
        raise FedfreshError(
            f"--policy {opts.policy} takes no --target, --with, --without, --hints or "
            f"scheduling settings. They are for {', '.join(OURS)}."
        )
    if opts.dates and hinting:
        raise FedfreshError("--dates and --hints cannot be simulated together. Keep one.")
    return Setup(
        policy=opts.policy,
        interval_s=opts.interval or (None if policy.target else DAY_S),
        every_s=opts.every or 0.0,
        seed=opts.seed,
        settings=policy,
        parts=Parts(**{"reinforcement": policy.reinforce} | switches),
        hinting=hinting,
        dates=opts.dates,
        sharing=_sharing(opts, has_hints=bool(hinting or opts.dates)),
    )


def _sharing(opts: argparse.Namespace, *, has_hints: bool) -> Sharing | None:
    if (opts.nodes or 1) == 1:
        if opts.overlap is not None or opts.liar:
            raise FedfreshError("--overlap and --liar need --nodes of 2 or more.")
        return None
    if has_hints or opts.policy not in OURS:
        raise FedfreshError(
            f"--nodes takes no --hints or --dates, and is for the policies {', '.join(OURS)}."
        )
    return Sharing(opts.nodes, 1.0 if opts.overlap is None else opts.overlap, opts.liar)


def _hinting(opts: argparse.Namespace) -> Hinting | None:
    values = {field: getattr(opts, field) for field, *_ in _HINT_OPTIONS.values()}
    given = {field: value for field, value in values.items() if value is not None}
    if given and opts.hints not in (None, "honest"):
        raise FedfreshError(f"--hints {opts.hints} takes none of {', '.join(_HINT_OPTIONS)}.")
    return Hinting(opts.hints or "honest", **given) if opts.hints or given else None


def _policy(opts: argparse.Namespace, settings: Settings) -> Policy:
    # A project's settings are left out, so that equal arguments give equal logs anywhere.
    typed = SETTINGS_PRIORITIES["cmdline"]
    settings = Settings({n: settings[n] for n in settings if settings.getpriority(n) == typed})
    given = read_given(settings)
    for name, option in _OPTION_FOR.items():
        if name in given:
            raise SettingError(f"{name} = {settings[name]!r} does not apply here. Use {option}.")
    target = given.get("FEDFRESH_TARGET", opts.target)
    if opts.target not in (None, target):
        raise SettingError(f"FEDFRESH_TARGET = {target} contradicts --target. Keep one.")
    return replace(Config.from_settings(settings).policy, target=target)


def _log_paths(directory: Path, files: dict[str, Path]) -> dict[str, Path]:
    """Find out now, and not after a long replay, whether the logs can be written."""
    make_directory("--fetch-log", directory)
    logs = {name: directory / f"{name}.csv" for name in files}
    for log in logs.values():
        if log.exists() and any(map(log.samefile, files.values())):
            raise FedfreshError(f"A log would overwrite the trace {log}. Use another --fetch-log.")
        if log.is_dir() or not os.access(log if log.exists() else directory, os.W_OK):
            raise FedfreshError(f"{log} cannot be written. Use another --fetch-log.")
    return logs


def _overall(sites: list[Metrics]) -> dict[str, float | None]:
    def total(name: str) -> float | None:
        known = [value for site in sites if (value := getattr(site, name)) is not None]
        return sum(known) if known else None

    def mean(name: str, weight: str) -> float | None:
        pairs = [(getattr(site, name), getattr(site, weight)) for site in sites]
        known = [pair for pair in pairs if pair[0] is not None]
        return fmean(*zip(*known, strict=True)) if known else None

    ratios = [site.stale_ratio for site in sites if site.stale_ratio is not None]
    counts = ("pages", "changes", "fetches", "polls", "caught", "round_robin_fetches")
    return {
        **{name: total(name) for name in counts},
        **{name: mean(name, "pages") for name in ("freshness", "estimated_freshness", "age_s")},
        "delay_s": mean("delay_s", "caught"),
        "hit_rate": mean("hit_rate", "fetches"),
        "stale_ratio": mean_ratio(ratios),
        "worst_stale_ratio": max(ratios, default=None),
    }


def _print(report: dict[str, Any]) -> None:
    count, share = "{:,.0f}".format, "{:.1%}".format
    columns: dict[str, tuple[str, Callable[[float], str]]] = {
        "fetches": ("Fetches", count),
        "polls": ("Of the\nsitemap", count),
        "round_robin_fetches": ("Round robin\nwould need", count),
        "freshness": ("Fresh", share),
        "estimated_freshness": ("Own\nestimate", share),
        "age_s": ("Age", brief),
        "delay_s": ("Delay", brief),
        "hit_rate": ("Found a\nchange", share),
        "stale_ratio": ("Stale\nratio", "{:.3f}".format),
    }
    if not report["hints"]:
        del columns["polls"]
    if not report["target"]:
        del columns["round_robin_fetches"]
    if report["policy"] not in OURS:
        del columns["estimated_freshness"]
    table = Table("Site", box=None, pad_edge=False)
    for heading, _ in columns.values():
        table.add_column(heading, justify="right")
    rows = list(report["sites"].items())
    if len(rows) > 1:
        rows.append(("All sites", report["overall"]))
    for site, row in rows:
        cells = ("-" if row[key] is None else show(row[key]) for key, (_, show) in columns.items())
        table.add_row(site, *cells)
    terms = [report["policy"], f"{report['start']} to {report['end']}"]
    for key, show in (("interval_s", brief), ("every_s", brief), ("target", share)):
        if report[key]:
            terms.append(f"{key.removesuffix('_s')} {show(report[key])}")
    if report["dates"]:
        terms.append("stated dates")
    if sharing := report["sharing"]:
        terms.append(f"the first of {sharing['nodes']} nodes, overlap {share(sharing['overlap'])}")
    print_wide(", ".join(terms), table)


def _duration(text: str) -> float:
    if (duration_s := parse_duration(text)) < 1:
        raise ValueError("Use a duration of a second or more, such as 1h or 7d.")
    return duration_s


def _parts(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    if unknown := [name for name in names if name not in _PARTS]:
        raise ValueError(f"{unknown[0]!r} is not one of {', '.join(_PARTS)}.")
    return names
