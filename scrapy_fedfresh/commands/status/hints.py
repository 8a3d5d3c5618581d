"""The hints in use and what they save, as figures and in words, for ``status`` and the report."""

from collections.abc import Iterator
from heapq import nlargest
from typing import Any

from scrapy_fedfresh.commands.printing import counted, iso
from scrapy_fedfresh.hints.trials import Fault
from scrapy_fedfresh.monitoring.hint_use import ON_TRIAL, TRUSTED, UNTRUSTED, VERDICTS
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.old_sources import stored_sources
from scrapy_fedfresh.storage.schema import Overview

MOST_DROPPED = 10


def hints_status(store: Store, overview: Overview) -> dict[str, Any]:
    use, sources = overview.hint_use, sorted(stored_sources(store), key=lambda source: source.url)
    dropped = [source for source in sources if source.fault]
    in_use = {source.url for source in sources if source.is_found}
    return {
        "believed": overview.believed_hosts,
        "doubted": overview.hint_hosts - overview.believed_hosts,
        "hosts": [host._asdict() for host in overview.hints],
        "saved": use.saving._asdict(),
        "cards": {verdict: use.cards.get(verdict, 0) for verdict in VERDICTS},
        "sources": {verdict: use.sources.get(verdict, 0) for verdict in (TRUSTED, UNTRUSTED)}
        | {"dropped": len(dropped)},
        "by_host": [
            {
                "host": host.host,
                "cards": [kind._asdict() for kind in host.cards],
                "sources": [x._asdict() | {"found": x.url in in_use} for x in host.sources],
                "subpages": host.subpages and host.subpages._asdict(),
            }
            for host in use.hosts
        ],
        "dropped": [
            {
                "url": source.url,
                "time": iso(source.dropped_at),
                "fault": source.fault,
                "reason": Fault(source.fault).description,
            }
            for source in nlargest(MOST_DROPPED, dropped, key=lambda source: source.dropped_at)
        ],
    }


def describe_saving(saved: dict[str, int]) -> str:
    if not saved["confirmed"]:
        return "nothing so far: no trusted hint has confirmed a page since its last fetch"
    gain = f"about {counted(saved['fetches'], 'fetch')}" if saved["fetches"] > 0 else "nothing"
    return (
        f"{gain} on a pass over all pages: {counted(saved['readings'], 'reading')} "
        f"confirmed {counted(saved['confirmed'], 'page')} as unchanged"
    )


def describe_trust(told: dict[str, Any]) -> str:
    """Say how far a kind of card or a source is trusted, and why."""
    checked = f"{told['checked']:.0f} checked"
    if told["trust"] == ON_TRIAL:
        return f"on trial ({checked})"
    if told["checked"] <= 0.5:  # so its coverage is only what was assumed
        return f"{told['trust']} for now, and not checked yet"
    if told["trust"] == UNTRUSTED:
        return f"untrusted, as too few changes show there ({checked})"
    return f"trusted, showing about {told['coverage']:.0%} of changes ({checked})"


def describe_subpages(subpages: dict[str, Any]) -> str:
    return (
        f"{'fetched' if subpages['called'] else 'not fetched'} when the page above changes, "
        f"as they have then changed too about {subpages['precision']:.0%} of the time"
    )


def host_rows(host: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for kind in host["cards"]:
        where = " as on ".join(filter(None, (kind["name"], kind["example"])))
        yield "Cards", where or "of a kind without a name"
        yield "", f"{counted(kind['pages'], 'page')}, {describe_trust(kind)}"
        for label, name in (("signs", "believed"), ("noise", "ignored")):
            if kind[name]:
                yield f"  {label}", ", ".join(kind[name])
    for source in host["sources"]:
        yield "Source", source["url"] + " (found on the site)" * source["found"]
        if source["pages"]:
            yield "", f"{counted(source['pages'], 'page')}, {describe_trust(source)}"
        else:
            yield "", "it vouches for no page itself"
    if host["subpages"]:
        yield "Subpages", describe_subpages(host["subpages"])
