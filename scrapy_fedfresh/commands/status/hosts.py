"""What ``status`` says of hosts. It counts them all, and names only the most notable."""

from heapq import nlargest
from typing import Any

from scrapy_fedfresh.commands.printing import iso
from scrapy_fedfresh.monitoring.overview import MOST_HOSTS
from scrapy_fedfresh.storage.schema import Overview


def backing_off(hosts: dict[str, Any], now: float) -> dict[str, Any]:
    resting = [
        (at, name) for name, host in hosts.items() if (at := host.get("rest_until", 0)) > now
    ]
    return {
        "count": len(resting),
        "hosts": [
            {"host": name, "until": iso(at), "back_offs": hosts[name].get("back_offs", 0)}
            for at, name in nlargest(MOST_HOSTS, resting)
        ],
    }


def hints(overview: Overview) -> dict[str, Any]:
    return {
        "believed": overview.believed_hosts,
        "doubted": overview.hint_hosts - overview.believed_hosts,
        "hosts": [host._asdict() for host in overview.hints],
    }


def validators(hosts: dict[str, Any], now: float) -> dict[str, Any]:
    ends = {name: host.get("distrusted_until", 0) for name, host in hosts.items()}
    distrusted = sorted(name for name, at in ends.items() if at > now)
    honest = sorted(name for name, x in hosts.items() if x.get("honest") and ends[name] <= now)
    return {
        "honest": len(honest),
        "distrusted": len(distrusted),
        "hosts": [
            {
                "host": name,
                "honest": ends[name] <= now,
                "distrusted_until": iso(ends[name]) if ends[name] > now else None,
                "dates_agree": hosts[name].get("dating", 0) > 0,
            }
            for name in (distrusted + honest)[:MOST_HOSTS]
        ],
    }
