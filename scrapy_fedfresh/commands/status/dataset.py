"""The dataset's part of ``status``."""

from typing import Any

from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.storage.items import MIRROR, WEBHOOK, Delivery, Head, ItemReader

TARGETS = {"mirror": MIRROR, "webhook": WEBHOOK}


def dataset_status(state: State, now: float) -> dict[str, Any] | None:
    if (head := state.dataset) is None:
        return None
    return {
        "key": head.key,
        "items": head.items,
        "cursor": head.last,
        "stale": head.stale,
        "unfilled_pages": head.unfilled,
        "removals_waiting": head.doubts,
        "without_key": head.keyless,
        "conflicts": head.conflicts,
        **{name: _target(state, head, name, now) for name in TARGETS},
    }


def _target(state: State, head: Head, name: str, now: float) -> dict[str, Any] | None:
    delivery, options = TARGETS[name].read(state.store), state.config.dataset
    # A record outlives its setting. It decides only if the crawl's settings were not given.
    if not (getattr(options, name) if options else delivery):
        return None
    delivery = delivery or Delivery("")
    after = max(delivery.cursor, head.first - 1)
    oldest = next(ItemReader(state.store).events(after, min(after + 1, head.last)), None)
    behind = max(head.last - delivery.cursor, 0)
    since = oldest.at if oldest else head.trimmed_at
    return {
        "cursor": delivery.cursor,
        "events_behind": behind,
        "behind_s": round(max(now - since, 0), 1) if behind else 0.0,
        "problem": delivery.problem,
        "refused": delivery.refused,
        "set_aside": delivery.set_aside,
        "set_aside_examples": delivery.set_aside_examples,
    }
