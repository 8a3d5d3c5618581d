"""Print the bytes that a node sends and receives in a round, by the size of the federation.

Real members run on the in-memory board under a simulated clock. Bytes are all payload in both
directions, polling included; key names and Redis's own framing are not counted.
"""

import argparse
import heapq
import time

import numpy as np

from scrapy_fedfresh.federation.admission import Admission
from scrapy_fedfresh.federation.averaging import Update
from scrapy_fedfresh.federation.board import MemoryBoard
from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.federation.member import Member
from scrapy_fedfresh.federation.pacing import Revisits
from scrapy_fedfresh.model.network import SIZE

INTERVAL_S = 600


class RandomLearner:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def update(self, agreed):
        return Update(self.rng.normal(0, 0.01, SIZE), examples=200)

    def revisits(self):
        return Revisits(new=200, old=0)

    def spend(self):
        pass

    def agree(self, weights, number, digest, record):
        pass


def measure(nodes, rounds, roster):
    """Return each node's bytes a round, start-up included, and CPU seconds a node and round."""
    identities = [Identity.generate() for _ in range(nodes)]
    if roster:
        admission = Admission.by_roster("bench", "\n".join(i.roster_line() for i in identities))
    else:
        admission = Admission.by_secret("bench", "a secret for the benchmark")
    board = MemoryBoard()
    members = [
        Member(identity, admission, board, RandomLearner(seed), interval_s=INTERVAL_S)
        for seed, identity in enumerate(identities)
    ]
    wakes = sorted(zip(np.random.default_rng(0).uniform(0, 60, nodes), range(nodes), strict=True))
    started_s = time.process_time()
    while wakes[0][0] < (rounds + 0.9) * INTERVAL_S:
        now, index = wakes[0]
        heapq.heapreplace(wakes, (members[index].step(now), index))
    cpu_s = time.process_time() - started_s
    if any(member.stats.rounds_done != rounds for member in members):
        raise SystemExit(f"Not every one of {nodes} nodes finished {rounds} rounds.")
    traffic = np.array([m.stats.bytes_sent + m.stats.bytes_received for m in members])
    return traffic / rounds, cpu_s / nodes / rounds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10, 20, 50])
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--roster", action="store_true", help="admit by roster, not by secret")
    args = parser.parse_args()
    print(f"nodes  mean bytes  median  busiest  mean against {args.nodes[0]} nodes  CPU ms")
    first = None
    for nodes in args.nodes:
        traffic, cpu_s = measure(nodes, args.rounds, args.roster)
        first = first or traffic.mean()
        print(
            f"{nodes:5}  {traffic.mean():10,.0f}  {np.median(traffic):6,.0f}  {traffic.max():7,.0f}"
            f"  {traffic.mean() / first:21.2f}  {1000 * cpu_s:6.1f}"
        )


if __name__ == "__main__":
    main()
