"""``scrapy fedfresh status``."""

import argparse
from time import time
from typing import Any

from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import iso, print_json
from scrapy_fedfresh.commands.state import State, add_json_option, add_spider_options, opened
from scrapy_fedfresh.commands.status.advice import advice
from scrapy_fedfresh.commands.status.budget import backlog, budget
from scrapy_fedfresh.commands.status.hosts import backing_off, hints, validators
from scrapy_fedfresh.commands.status.table import print_status
from scrapy_fedfresh.commands.status.volatile import restless_pages
from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.monitoring.left_out import LeftOutLog
from scrapy_fedfresh.monitoring.overview import read_overview
from scrapy_fedfresh.storage.schema import LEFT_OUT


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    add_json_option(parser)


def run(opts: argparse.Namespace, settings: Settings) -> None:
    now = time()
    with opened(opts, settings) as state:
        try:
            status = _status(state, now)
        except (ValueError, TypeError, LookupError) as error:
            raise StateError(f"The state is corrupt ({error!r}). Restore a backup.") from error
    if opts.json:
        print_json(status)
    else:
        print_status(status, now)


def _status(state: State, now: float) -> dict[str, Any]:
    store, summary = state.store, state.summary
    overview, hosts = read_overview(store), store.hosts()
    counts = ("pages", "unfetched", "failing", "gone", "undelivered")
    spending, model = budget(state, overview, now), agreed_model(state)
    status = {
        "state": state.name,
        "updated": summary and iso(summary.at),
        "running": store.has_workers(),
        "mode": "continuous" if state.policy.continuous else "once",
        **{name: getattr(summary, name, 0) for name in counts},
        "observations": store.observation_count(),
        "estimated_freshness": summary and summary.outlook.freshness(now),
        "budget": spending,
        "backlog": backlog(state, spending["balance"], now),
        "left_out": dict(LeftOutLog(LEFT_OUT.read(store)).counts.most_common()),
        "backing_off": backing_off(hosts, now),
        "hints": hints(overview),
        "validators": validators(hosts, now),
        "model": model,
        "federation": _federation(state, model),
        "restless": restless_pages(state, overview.volatile),
    }
    return status | {"advice": advice(status, state, now)}


def agreed_model(state: State) -> dict[str, Any]:
    agreed = state.store.document("federation")
    if agreed is None:
        return {"round": 0, "digest": None}
    return {"round": agreed["round"], "digest": agreed["digest"], "in_use": agreed["used"]}


def _federation(state: State, model: dict[str, Any]) -> dict[str, Any] | None:
    """Describe the federation as the last crawl that joined one saw it."""
    seen, agreed = state.store.document("standing") or {}, state.store.document("federation") or {}
    wanted = state.config.federation
    name = wanted.name if wanted else seen.get("name") or agreed.get("name")
    if name is None:
        return None
    seen = seen if seen.get("name") == name else {}
    model = model if agreed.get("name") == name else {}
    abort = seen.get("last_abort")
    return {
        "name": name,
        "round": model.get("round", 0),
        "model_in_use": model.get("in_use", False),
        "members": seen.get("members"),
        "members_needed": seen.get("needed"),
        "waiting": bool(seen) and seen["members"] < seen["needed"],
        "rounds_done": seen.get("rounds_done", 0),
        "rounds_aborted": seen.get("rounds_aborted", 0),
        "last_abort": abort and {"time": iso(abort[0]), "reason": abort[1]},
        "problem": seen.get("problem"),
    }
