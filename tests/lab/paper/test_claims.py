import numpy as np

from scrapy_fedfresh.lab.paper.claims import judge
from scrapy_fedfresh.lab.paper.results import Results
from scrapy_fedfresh.lab.paper.traffic import packed_size
from scrapy_fedfresh.lab.paper.trials import METHODS, Design

RIVAL = {"freshness": 0.6, "coverage": 0.9, "latency_s": 100, "efficiency": 0.5, "bytes": 100}
BETTER = {"freshness": 0.9, "coverage": 0.95, "latency_s": 50, "efficiency": 0.7, "bytes": 30}
WORSE = {"freshness": 0.5, "coverage": 0.8, "latency_s": 110, "efficiency": 0.4, "bytes": 160}


def verdicts(*seeds):
    ours = {key: np.array([seed[key] for seed in seeds], float) for key in RIVAL}
    rival = {key: np.full(len(seeds), value, float) for key, value in RIVAL.items()}
    methods = dict.fromkeys(METHODS, rival) | {"federated": ours}
    results = Results(Design(), methods, {3: rival, 9: ours}, {}, np.ones(len(seeds)))
    return {claim.verdict for claim in judge(results)}


def test_a_claim_holds_only_if_it_does_on_every_seed():
    assert verdicts(BETTER, BETTER) == {"holds"}
    assert verdicts(BETTER, WORSE) == {"mixed"}
    assert verdicts(WORSE, WORSE) == {"fails"}


def test_logs_are_charged_for_their_information_and_little_more():
    noise = np.random.default_rng(1).integers(256, size=2_000).astype("<u8")
    assert 2_000 <= packed_size([noise]) < 2_200
