"""The holds' part of ``status``, of the report and of ``approve``."""

from typing import Any

from scrapy_fedfresh.commands.printing import iso
from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.monitoring.holds import describe


def holds_status(state: State) -> list[dict[str, Any]]:
    return [
        {
            "kind": hold.kind,
            "gate": hold.gate,
            "host": hold.host,
            "item_class": hold.item_class or None,
            "field": hold.field or None,
            "count": hold.count,
            "total": hold.total,
            "is_estimate": hold.is_estimate,
            "examples": list(hold.examples),
            "since": iso(hold.since),
            "until": iso(state.cure.ends_at(hold)),
            "text": describe(hold),
            "advice": state.cure.of(hold),
        }
        for hold in state.holds
    ]
