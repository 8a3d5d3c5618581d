"""The command line. It exits with 1 if any trial fails."""

import os
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import print_exc

from tests import kills
from tests.kills.trial import run_trial

KILLS_PER_TRIAL = 10


def main():
    parser = ArgumentParser(
        "python -m tests.kills",
        description=kills.__doc__,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--kills", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0, help="that of the first trial")
    parser.add_argument("--keep", type=Path, help="a new folder for the states and logs")
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    failed = []
    with TemporaryDirectory() as temporary:
        for seed, done in enumerate(range(0, options.kills, KILLS_PER_TRIAL), options.seed):
            folder = (options.keep or Path(temporary)) / str(seed)
            try:
                outcome = run_trial(folder, seed, min(KILLS_PER_TRIAL, options.kills - done))
            except AssertionError:
                print_exc()
                outcome = "FAILED"
                failed.append(seed)
            print(f"seed {seed}: {outcome}", flush=True)
    print(f"{len(failed)} trials failed in {options.kills} kills", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
