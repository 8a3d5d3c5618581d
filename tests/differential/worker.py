"""One long-lived process, which plays several scenarios at a time to hide their waits."""

import asyncio
import gc

from tests.differential import report
from tests.differential.oracle import judge
from tests.differential.runner import play


def work(scenarios, settings, options):
    """Print what the scenarios show, and return the seeds of those that fail."""
    # Each crawl leaves many cycles, and frequent collections would walk every module again.
    gc.freeze()
    gc.set_threshold(20_000)
    waiting, failed = iter(scenarios), []

    async def take_turns():
        for scenario in waiting:
            rounds = await play(scenario, settings, addon=not options.stock)
            differences = judge(scenario, rounds, incremental=not options.stock)
            if options.explain:
                print(report.explanation(scenario, rounds, differences), flush=True)
            if differences:
                print(report.summary(scenario, rounds, differences), flush=True)
                failed.append(scenario.seed)

    async def take_all():
        await asyncio.gather(*(take_turns() for _ in range(options.at_once)))

    asyncio.run(take_all())
    return failed
