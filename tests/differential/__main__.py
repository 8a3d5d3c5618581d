"""The command line. It exits with 1 if any scenario shows a difference."""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from tests import differential
from tests.differential.runner import prepare_process
from tests.differential.scenario import BROKEN, FAULTS, NAMES, OPTIONS, SPANNING, Scenario
from tests.differential.worker import work
from tests.harness.redis_server import RedisServer

GROUPS = {
    "faults": {*FAULTS, *BROKEN},
    "broken": set(BROKEN),
    "spanning": set(SPANNING),
    "all": NAMES - {"etag"},
}
ADDABLE = (*OPTIONS, "broken")


def main():
    options = _parser().parse_args()
    # Neither ONNX Runtime nor the cookie middleware may reach beyond loopback.
    os.environ.update(ORT_DISABLE_TELEMETRY="1", TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS="")
    scenarios = [Scenario.draw(seed, options.drop, options.add) for seed in options.seeds]
    settings = dict(options.set)
    with ExitStack() as stack:
        if any("redis" in scenario.options for scenario in scenarios):
            path = Path(stack.enter_context(TemporaryDirectory())) / "redis"
            settings |= stack.enter_context(RedisServer(path)).settings
        pool = stack.enter_context(ProcessPoolExecutor(options.jobs, initializer=prepare_process))
        shares = [scenarios[job :: options.jobs] for job in range(options.jobs)]
        jobs = [pool.submit(work, share, settings, options) for share in shares]
        failed = sorted(seed for job in jobs for seed in job.result())
    print(f"{len(failed)} of {len(scenarios)} scenarios failed", *failed[:50])
    return 1 if failed else 0


def _parser():
    parser = ArgumentParser(
        "python -m tests.differential",
        description=differential.__doc__,
        formatter_class=RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--seeds", "--seed", type=_seeds, required=True, help="such as 17, 0:500 or 3,8,20:30")
    add("--jobs", type=int, default=1, help="processes")
    add("--at-once", type=int, default=6, help="scenarios that a process runs at a time")
    add("--explain", action="store_true", help="print all that happens in each scenario")
    add("--drop", type=_names, default=frozenset(), help=f"names, or {','.join(GROUPS)}")
    add("--add", type=_options, default=frozenset(), help=f"any of {','.join(ADDABLE)}")
    add("--stock", action="store_true", help="check the harness: compare stock with stock")
    add("-s", "--set", type=_setting, action="append", default=[], metavar="NAME=VALUE")
    return parser


def _seeds(text):
    spans = [[int(end) for end in span.split(":")] for span in text.split(",")]
    seeds = [seed for span in spans for seed in (range(*span) if span[1:] else span)]
    if not seeds:
        raise ArgumentTypeError(f"{text} holds no seed")
    return list(dict.fromkeys(seeds))


def _names(text):
    names = {name for word in text.split(",") for name in GROUPS.get(word, {word})}
    if unknown := names - NAMES:
        raise ArgumentTypeError(f"{sorted(unknown)} are not among {sorted(NAMES)}")
    return frozenset(names)


def _options(text):
    if unknown := set(text.split(",")) - set(ADDABLE):
        raise ArgumentTypeError(f"{sorted(unknown)} are not among {sorted(ADDABLE)}")
    return frozenset(text.split(","))


def _setting(text):
    name, value = text.split("=", 1)
    return name, value or None


if __name__ == "__main__":
    sys.exit(main())
