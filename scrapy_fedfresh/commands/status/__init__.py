"""``scrapy fedfresh status``. It counts all hosts, and names only the most notable.

``read_status`` makes one dict of plain values from the digests that ``monitoring`` has stored, so
it reads no page table. That dict is what ``--json`` prints, and every other form is made from it
alone: ``screen`` (the default), ``table`` (``--detail``), ``metrics`` (``--prometheus``, and a
crawl's own endpoint) and ``overview`` (no spider). ``dataset``, ``hints``, ``holds``, ``notices``
and ``runs`` each give one part, which the report uses too, and ``advice`` is drawn from them all.
"""

import argparse
from heapq import nlargest
from time import time
from typing import Any

import numpy as np
from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import iso, print_json, warn
from scrapy_fedfresh.commands.project import Owner, find_states
from scrapy_fedfresh.commands.state import State, add_spider_options, opened
from scrapy_fedfresh.commands.status.advice import advice, volatile_pages
from scrapy_fedfresh.commands.status.dataset import dataset_status
from scrapy_fedfresh.commands.status.hints import hints_status
from scrapy_fedfresh.commands.status.holds import holds_status
from scrapy_fedfresh.commands.status.metrics import print_metrics
from scrapy_fedfresh.commands.status.notices import notices_status
from scrapy_fedfresh.commands.status.overview import print_overview
from scrapy_fedfresh.commands.status.runs import runs_status
from scrapy_fedfresh.commands.status.screen import print_screen
from scrapy_fedfresh.commands.status.table import print_status
from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.frontier.price import Bucket, Market, reachable
from scrapy_fedfresh.graph.pages import host_id
from scrapy_fedfresh.monitoring.hint_use import MOST_HOSTS
from scrapy_fedfresh.monitoring.holds import held_items
from scrapy_fedfresh.monitoring.left_out import LeftOutLog
from scrapy_fedfresh.monitoring.shortfalls import CAUSES, read_shortfalls
from scrapy_fedfresh.monitoring.summary import read_overview, requests_sent
from scrapy_fedfresh.storage.schema import (
    FEDERATION,
    FEDERATION_STATUS,
    FRONTIER,
    LEFT_OUT,
    HostRecord,
    Overview,
    host_records,
)

MOST_URLS = 5
# Workers on several machines may disagree by this much, without harm.
CLOCK_SLACK_S = 600.0
# Until so many changes have been found, the model's rates are little more than its prior.
CONVINCING_CHANGES = 5


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser, optional=True)
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--detail", action="store_true", help="print every figure")
    forms.add_argument("--json", action="store_true", help="print JSON")
    forms.add_argument(
        "--prometheus", action="store_true", help="print metrics in Prometheus's text format"
    )


def run(opts: argparse.Namespace, settings: Settings) -> int:
    now = time()
    if opts.spider is None:
        return _run_on_all(opts, settings, now)
    with opened(opts, settings) as state:
        status = read_status(state, now)
    if opts.json:
        print_json(status)
    elif opts.prometheus:
        print_metrics(status)
    elif opts.detail:
        print_status(status, now)
    else:
        print_screen(status, now)
    return 0


def _run_on_all(opts: argparse.Namespace, settings: Settings, now: float) -> int:
    """A state that cannot be read hides no other."""
    if opts.detail or opts.prometheus or opts.spider_arguments:
        raise FedfreshError(
            "--detail, --prometheus and -a need a spider: scrapy fedfresh status SPIDER"
        )
    states, problems = find_states(settings)
    statuses = [_status_or_problem(name, owner, now) for name, owner in states]
    if opts.json:
        print_json(statuses)
    elif statuses or not problems:
        print_overview(statuses, now)
    for problem in problems:
        warn(problem)
    return int(bool(problems) or any("problem" in status for status in statuses))


def _status_or_problem(name: str, owner: Owner, now: float) -> dict[str, Any]:
    try:
        with owner.opened(name) as state:
            return read_status(state, now)
    except FedfreshError as error:
        return {"state": name, "problem": str(error)}


def read_status(state: State, now: float) -> dict[str, Any]:
    store, summary = state.store, state.summary
    overview, hosts = read_overview(store), host_records(store.hosts())
    counts = ("pages", "unfetched", "failing", "gone", "undelivered", "unlinked", "context_pages")
    spending = _budget(state, overview, now)
    behind_s = round(state.updated_at - now) if state.updated_at > now + CLOCK_SLACK_S else None
    status = {
        "state": state.name,
        "updated": summary and iso(state.updated_at),
        "running": store.has_workers(),
        "mode": "continuous" if state.policy.continuous else "once",
        **{name: getattr(summary, name, 0) for name in counts},
        "observations": store.observation_count(),
        "estimated_freshness": None if behind_s else summary and summary.outlook.freshness(now),
        "clock_behind_s": behind_s,
        **runs_status(state.runs),
        "not_delivered": _shortfalls(state),
        "holds": holds_status(state),
        "held_items": held_items(state.holds),
        "budget": spending,
        "backlog": _backlog(state, spending["balance"], now),
        "left_out": dict(LeftOutLog(LEFT_OUT.read(store)).counts.most_common()),
        "backing_off": _backing_off(hosts, now),
        "hints": hints_status(store, overview),
        "validators": _validators(state, hosts, now),
        "model": agreed_model(state),
        "federation": _federation(state),
        "notices": notices_status(store),
        "dataset": dataset_status(state, now),
        "restless": volatile_pages(state, overview.volatile),
    }
    return status | {"advice": advice(status, state, now)}


def agreed_model(state: State) -> dict[str, Any]:
    if (agreed := FEDERATION.read(state.store)) is None:
        return {"round": 0, "digest": None}
    return {"round": agreed.round, "digest": agreed.digest, "in_use": agreed.used}


def _shortfalls(state: State) -> dict[str, Any]:
    """Count by cause the pages whose items users lack, and name the latest."""
    shortfalls, causes = read_shortfalls(state.store), {}
    for cause in CAUSES:
        alike = [shortfall for shortfall in shortfalls if shortfall.cause == cause]
        latest = alike[-MOST_URLS:]
        found = state.store.find([shortfall.key for shortfall in latest if not shortfall.url])
        urls = [detail.url for _, detail in found.values()] + [x.url for x in latest if x.url]
        causes[cause] = {"pages": len(alike), "urls": sorted(urls)}
    return causes


def _federation(state: State) -> dict[str, Any] | None:
    """Describe the federation as the last crawl that joined one saw it."""
    seen, agreed = FEDERATION_STATUS.read(state.store), FEDERATION.read(state.store)
    if (named := state.config.federation or seen or agreed) is None:
        return None
    seen = seen if seen and seen.name == named.name else None
    agreed = agreed if agreed and agreed.name == named.name else None
    abort = seen.last_abort if seen else None
    return {
        "name": named.name,
        "round": agreed.round if agreed else 0,
        "model_in_use": bool(agreed and agreed.used),
        "members": seen and seen.members,
        "members_needed": seen and seen.needed,
        "waiting": bool(seen and seen.members < seen.needed),
        "rounds_done": seen.rounds_done if seen else 0,
        "rounds_aborted": seen.rounds_aborted if seen else 0,
        "last_abort": abort and {"time": iso(abort[0]), "reason": abort[1]},
        "problem": seen and seen.problem,
    }


def _budget(state: State, overview: Overview, now: float) -> dict[str, Any]:
    allowance, target = state.policy.budget, state.policy.target
    bucket, needed, best = Bucket(allowance, now), None, None
    if stored := FRONTIER.read(state.store):
        bucket.restore(stored.bucket)
    if target is not None and (market := _market(state)):
        best = market.freshness(0)
        needed = market.fetches_per_s(market.price_for_freshness(reachable(target, best))) * DAY_S
    return {
        "requests": allowance and allowance.requests,
        "period_s": allowance and allowance.period_s,
        "balance": allowance and round(bucket.balance(now), 2),
        "spent_last_hour": requests_sent(overview, now, 3600),
        "spent_last_day": requests_sent(overview, now, DAY_S),
        "target": target,
        "target_needs_per_day": needed and round(needed, 2),
        "best_freshness": best,
        "pace_known": best is not None and _has_seen_changes(state),
    }


def _has_seen_changes(state: State) -> bool:
    changes = state.summary.changes if state.summary else 0
    return changes is None or changes >= CONVINCING_CHANGES


def _backlog(state: State, balance: float | None, now: float) -> dict[str, Any]:
    summary, allowance = state.summary, state.policy.budget
    counts = {
        "unfetched": summary.unfetched if summary else 0,
        "due": summary.due if summary else 0,
        "overdue": summary.overdue(now) if summary else 0,
    }
    pages, needs_s = sum(counts.values()), None
    if allowance and balance is not None:
        needs_s = round(max(pages - balance, 0) / allowance.rate_per_s, 1) if pages else 0.0
    return {"pages": pages, **counts, "budget_needs_s": needs_s}


def _market(state: State) -> Market | None:
    """Describe the summary's sample, once revisits have given its pages a pace."""
    summary, policy = state.summary, state.policy
    if summary is None or not (summary.outlook.rate_per_s.any() and summary.outlook.weight.any()):
        return None
    rates, weights = summary.outlook.rate_per_s, summary.outlook.weight
    return Market(
        np.maximum(rates, 1e-12),
        np.maximum(weights, 1e-12),
        np.full(len(rates), max(policy.min_interval_s, summary.run_gap_s)),
        np.full(len(rates), max(policy.max_interval_s, summary.run_gap_s)),
        pages=summary.due + summary.resting,
    )


def _backing_off(hosts: dict[str, HostRecord], now: float) -> dict[str, Any]:
    resting = [(x.rest_until, name) for name, x in hosts.items() if x.rest_until > now]
    return {
        "count": len(resting),
        "hosts": [
            {"host": name, "until": iso(at), "back_offs": hosts[name].back_offs}
            for at, name in nlargest(MOST_HOSTS, resting)
        ],
    }


def _validators(state: State, hosts: dict[str, HostRecord], now: float) -> dict[str, Any]:
    ends = {name: host.distrusted_until for name, host in hosts.items()}
    distrusted = sorted(name for name, at in ends.items() if at > now)
    honest = sorted(name for name, x in hosts.items() if x.honest and ends[name] <= now)
    shown = (distrusted + honest)[:MOST_HOSTS]
    ids = np.array([host_id(name) for name in shown], np.uint32)
    dated = state.read_model().dates.are_proven(ids).tolist() if shown else []
    return {
        "honest": len(honest),
        "distrusted": len(distrusted),
        "hosts": [
            {
                "host": name,
                "honest": ends[name] <= now,
                "distrusted_until": iso(ends[name]) if ends[name] > now else None,
                "dates_agree": agrees,
            }
            for name, agrees in zip(shown, dated, strict=True)
        ],
    }
