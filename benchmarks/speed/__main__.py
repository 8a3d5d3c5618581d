"""Measure the crawler's cost. The exit status is 1 if a target is missed. It needs Linux."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path[0] = str(Path(__file__).resolve().parent.parent)

from speed import (  # noqa: E402
    commands,
    dataset,
    idle,
    mirror,
    peers,
    safety,
    scale,
    shards,
    shared,
    small,
    whole,
)

MEASURES = {
    measure.__name__.replace("_", "-"): measure
    for measure in (
        peers.crawl,
        peers.revisit,
        small.small_crawl,
        small.small_commands,
        whole.reuse,
        whole.whole_memory,
        peers.queue,
        safety.safety,
        shared.redis_crawl,
        shared.redis_memory,
        idle.idle,
        shards.shard_memory,
        shards.shard_cpu,
        shards.shard_sizing,
        scale.memory,
        scale.start,
        scale.fetch,
        scale.stalls,
        scale.sizing,
        commands.commands,
        dataset.dataset,
        mirror.mirror,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:16}{measure.__doc__}" for name, measure in MEASURES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("measures", nargs="+", choices=MEASURES, metavar="MEASURE")
    add("--repeats", type=int, default=3, help="runs of each contender (3)")
    add("--site", type=int, default=2000, help="pages in a first crawl (2,000)")
    add("--requests", type=int, default=10_000, help="requests to queue (10,000)")
    add("--pages", type=int, default=1_000_000, help="pages in a large state (1,000,000)")
    add("--reached", type=int, default=100_000, help="pages in a large whole run (100,000)")
    add("--items", type=int, default=1_000_000, help="items in a large dataset (1,000,000)")
    add("--rows", type=int, default=200_000, help="rows in a mirror (200,000)")
    add("--postgresql", help="the URL of a database that the mirror may write to")
    # Enough to get past a single run's opening, so that scoring every page is measured too.
    add("--fetches", type=int, default=2200, help="fetches from a large state (2,200)")
    add("--minutes", type=float, default=16, help="minutes to watch an idle crawl for (16)")
    add("--case", dest="cases", action="append", choices=scale.CASES, help="(all)")
    add("--states", type=Path, help="keep built states here, for use on the same day")
    add("--baseline-python", help="the interpreter of another installation, to compare with")
    options = parser.parse_args()
    options.cases = options.cases or scale.CASES
    with TemporaryDirectory() as directory:
        options.states = options.states or Path(directory)
        verdicts = [MEASURES[name](options) for name in options.measures]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
