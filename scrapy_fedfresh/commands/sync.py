"""``scrapy fedfresh sync``."""

import argparse
import json
import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from time import sleep, time

from scrapy.settings import Settings

from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.commands.state import add_spider_options, opened
from scrapy_fedfresh.commands.status import agreed_model
from scrapy_fedfresh.coordinator.membership import Membership
from scrapy_fedfresh.errors import FedfreshError, SettingError
from scrapy_fedfresh.federation.member import PACED_INTERVAL_S, Member
from scrapy_fedfresh.federation.pacing import LEAST_EXAMPLES
from scrapy_fedfresh.settings import parse_duration

# A round that has begun is seen through for this long past the timeout.
GRACE_S = 120.0


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    parser.add_argument(
        "--timeout",
        type=parse_duration,
        metavar="DURATION",
        help="how long to wait for a round (default: the round interval, or 10m, and a minute)",
    )


def run(opts: argparse.Namespace, settings: Settings) -> None:
    logging.basicConfig(format="%(message)s", level=logging.WARNING if opts.json else logging.INFO)
    with opened(opts, settings, write=True) as state:
        config, federation = state.config, state.config.federation
        if federation is None:
            raise SettingError("FEDFRESH_FEDERATION is not set. Name the federation to join.")
        interval_s = federation.round_interval_s or PACED_INTERVAL_S
        timeout_s = interval_s + 60 if opts.timeout is None else opts.timeout
        coordinator = coordinate(state.store, config.policy, time(), crawling=False)
        with closing(Membership(config, state.settings)) as membership:
            member = membership.join(state.name, coordinator, eager=True)
            ready, head = member.ready, member.head

            def is_done() -> bool:
                # A node that has nothing to give is here for the others' model.
                return bool(member.stats.rounds_done) if ready else member.head > head

            try:
                _await_round(member, is_done, time() + timeout_s)
            finally:
                member.leave()
        agreed, stats = agreed_model(state), member.stats
    if opts.json:
        print(json.dumps({"model": agreed, **asdict(stats)}, indent=2))
    if not is_done():
        idle = "" if ready else f"This node has under {LEAST_EXAMPLES} new revisits to offer. "
        raise FedfreshError(
            f"No round was completed in {timeout_s:.0f} s. Members present: {stats.members} of the "
            f"{federation.min_nodes} needed. Rounds aborted: {stats.rounds_aborted}. {idle}"
            "Any other cause is logged above."
        )
    if not opts.json:
        print(f"Round {agreed['round']}: {agreed['digest']}")


def _await_round(member: Member, is_done: Callable[[], bool], deadline: float) -> None:
    while True:
        next_at = member.step(time())
        until = deadline + GRACE_S * member.in_round
        if is_done() or time() >= until:
            return
        sleep(max(min(next_at, until) - time(), 0))
