"""``scrapy fedfresh explain``."""

import argparse
import math
from time import time
from typing import Any

from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import brief, counted, iso, print_json, print_table, when
from scrapy_fedfresh.commands.selection import find_page, unknown_page
from scrapy_fedfresh.commands.state import State, add_spider_options, opened
from scrapy_fedfresh.commands.status.hints import describe_trust
from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.frontier.importance import link_factors, weight_factors
from scrapy_fedfresh.frontier.scoring import Scorer
from scrapy_fedfresh.graph.lists import are_lists
from scrapy_fedfresh.graph.pages import Flag, PageTable, have_one_item, host_name
from scrapy_fedfresh.model.columns import Hint, Records
from scrapy_fedfresh.monitoring.hint_use import verdicts
from scrapy_fedfresh.monitoring.holds import describe, hold_on
from scrapy_fedfresh.monitoring.next_visit import next_visit
from scrapy_fedfresh.monitoring.page_hints import PageHints, Told
from scrapy_fedfresh.storage.schema import PageRecord, host_records


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    parser.add_argument("url", metavar="URL", help="the page's URL")


def run(opts: argparse.Namespace, settings: Settings) -> None:
    now = time()
    with opened(opts, settings) as state:
        if (key := find_page(state, opts.url)) is None:
            raise unknown_page(state, opts.url)
        account = _account(state, key, now)
    if opts.json:
        print_json(account)
    else:
        _print(account, now)


def _account(state: State, key: int, now: float) -> dict[str, Any]:
    pages, detail = state.store.find([key])[key]
    pages["rule"] = state.policy.rule_number(detail.url)
    (page,), record = pages, PageRecord.unpack(detail.record)
    scorer = Scorer(state.policy, PageTable(), state.read_model())
    scorer.run_gap_s = state.summary.run_gap_s if state.summary else 0.0
    factors = weight_factors(pages, scorer.limits) | link_factors(pages)
    relatives = state.store.find([int(page["parent"]), int(page["twin"])])
    urls = {key: detail.url for key, (_, detail) in relatives.items()}
    hints = PageHints(state.store, scorer, page, now)
    hold = hold_on(page, state.holds)
    return {
        "url": detail.url,
        "state": _page_state(page),
        "held": hold and describe(hold),
        "found": iso(page["born_at"]),
        "found_on": urls.get(int(page["parent"])),
        "redirects_to": record.final_url,
        "duplicate_of": urls.get(int(page["twin"])),
        "last_fetched": iso(page["fetched_at"]),
        "last_changed": iso(page["changed_at"]),
        "revisits": int(page["revisits"]),
        "history": [{"time": iso(at), "outcome": x.name.lower()} for at, x in record.visits()],
        **_estimates(scorer, pages, now),
        "importance": round(float(scorer.importance(pages)[0]), 4),
        "importance_factors": {name: round(float(x[0]), 4) for name, x in factors.items()},
        "rule": state.policy.rules[page["rule"] - 1].match.pattern if page["rule"] else None,
        "hint": _hint(page, hints),
        "vouched_by": _voucher(scorer, pages, hints),
        "moved": [part._asdict() for part in hints.moved],
        "notices": hints.told and _notices(hints.told),
        "as_list": (plan := hints.as_list) and {"pages": plan.pages, "polled": plan.polled},
        **_next_visit(state, scorer, pages, hints, detail.url, now),
    }


def _page_state(page: Records) -> str:
    if page["flags"] & Flag.GONE:
        return "gone"
    if page["failures"]:
        return "failing"
    return "stored" if page["flags"] & Flag.FETCHED else "unfetched"


def _estimates(scorer: Scorer, pages: Records, now: float) -> dict[str, float | None]:
    if not pages["flags"][0] & Flag.FETCHED:
        return {"changes_per_day": None, "chance_stale": None}
    model, scores = scorer.model, scorer.score(pages, now)
    return {
        "changes_per_day": float(model.whole_rate_per_s(pages, scores)[0] * DAY_S),
        "chance_stale": float(1 - model.fresh(pages, scores, now)[0]),
    }


def _voucher(scorer: Scorer, pages: Records, hints: PageHints) -> dict[str, Any] | None:
    if hints.voucher is None:
        return None
    (read_at, url), credit = hints.voucher, scorer.model.trust.credit(pages)
    by_card = bool(pages["channel"][0])
    return {
        "url": url,
        "by": "card" if by_card else "version" if pages["version"][0] else "date",
        "last_read": iso(read_at),
        "trust": verdicts(credit, of_cards=by_card)[0],
        "coverage": float(credit.coverage[0]),
        "checked": float(credit.checked[0]),
    }


def _notices(told: Told) -> dict[str, Any]:
    return told._asdict() | {"unchanged_until": iso(told.unchanged_until)}


def _hint(page: Records, hints: PageHints) -> str | None:
    if hints.news or (hints.told and hints.told.is_believed):
        return "a change has been announced"
    return "no change has been announced" if page["hint"] & Hint.VOUCHED else None


def _is_list(state: State, pages: Records) -> bool:
    """That follows from the rest of the site, which is read only for a page that may be one."""
    (page,) = pages
    if state.policy.continuous or (have_one_item(page["flags"]) and not page["outlinks"]):
        return False
    table = PageTable()
    for rows in state.store.pages():
        table.append(rows, indexed=False)
    table.reindex()
    return bool(are_lists(table)[table.rows([int(page["key"])])].any())


def _next_visit(
    state: State, scorer: Scorer, pages: Records, hints: PageHints, url: str, now: float
) -> dict[str, Any]:
    summary = state.summary
    price_s, is_list = summary.price_s if summary else 0.0, _is_list(state, pages)
    visit = next_visit(scorer, pages, hints, price_s, now, is_list=is_list)
    if visit.at == math.inf:
        return {"next_visit": None, "reason": visit.reason}
    at, reasons = max(visit.at, now), [visit.reason]
    host = host_name(url)
    rest_until = host_records({host: state.store.host(host) or {}})[host].rest_until
    if rest_until > at:
        at = rest_until
        reasons.append("its host must be left alone until then (Retry-After or back-off)")
    elif at == now and summary and summary.balance is not None and summary.balance < 1:
        reasons.append("but the budget was spent when last seen, so it waits its turn")
    if not state.policy.continuous:
        reasons.append("the first run from then on may fetch it")
    return {"next_visit": iso(at), "reason": "; ".join(reasons)}


def _print(account: dict[str, Any], now: float) -> None:
    def time_of(name: str) -> str | None:
        return account[name] and when(account[name], now)

    rate, stale, soon = account["changes_per_day"], account["chance_stale"], account["next_visit"]
    factors = account["importance_factors"].items()
    parts = ", ".join(f"{name.replace('_', ' ')} {x:.3g}" for name, x in factors if x != 1)
    guess = "" if account["revisits"] else " (a guess: it has not been revisited)"
    if account["as_list"] and account["as_list"]["polled"] and not account["revisits"]:
        rate = None  # readings for its cards do not teach the model a rate
    rows = {
        "Page": account["url"],
        "State": account["state"],
        "Held": account["held"],
        "Found": time_of("found"),
        "Found on": account["found_on"],
        "Redirects to": account["redirects_to"],
        "Duplicate of": account["duplicate_of"],
        "Last fetched": time_of("last_fetched"),
        "Last changed": time_of("last_changed"),
        "Estimated rate": rate and f"a change every {brief(DAY_S / rate)}{guess}",
        "Chance of being stale": None if stale is None else f"{stale:.1%}",
        "Importance": f"{account['importance']:.3g}" + (f" ({parts})" if parts else ""),
        "Rule": account["rule"],
        "Hint": account["hint"],
        **_hint_rows(account, now),
        **_notice_rows(account["notices"], now),
        "Next visit": "due now" if soon == iso(now) else time_of("next_visit") or "never",
        "Why": account["reason"],
    }
    print_table((name, value) for name, value in rows.items() if value)
    if account["history"]:
        print("\nHistory")
        print_table(((x["time"], x["outcome"]) for x in account["history"]), indent="  ")


def _hint_rows(account: dict[str, Any], now: float) -> dict[str, str | None]:
    rows: dict[str, str | None] = {}
    if voucher := account["vouched_by"]:
        rows["Vouched for by"] = f"its {voucher['by']} on {voucher['url']}"
        rows["  last read"] = voucher["last_read"] and when(voucher["last_read"], now)
        rows[f"  such {voucher['by']}s"] = describe_trust(voucher)
    for label, believed in (("Moved, and believed", True), ("Moved, but noise", False)):
        rows[label] = ", ".join(x["name"] for x in account["moved"] if x["believed"] == believed)
    if plan := account["as_list"]:
        use = "is read for its cards" if plan["polled"] else "is revisited as any page is"
        rows["As a list"] = f"it has the cards of {counted(plan['pages'], 'page')}, and {use}"
    return rows


def _notice_rows(told: dict[str, Any] | None, now: float) -> dict[str, str]:
    rows = {}
    if told and told["unchanged_until"]:
        rows["Unchanged until"] = f"{when(told['unchanged_until'], now)}, say other members"
        rows["  their notices"] = (
            f"cover {brief(told['quiet_s'])} since its fetch, "
            f"and rule out about {told['coverage']:.0%} of changes"
        )
    if told and told["changed"]:
        rows["Another member"] = (
            f"has told of a change, which is {told['chance']:.0%} likely to show here"
        )
    return rows
