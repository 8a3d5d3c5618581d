import networkx as nx
import numpy as np
import pytest

from scrapy_fedfresh.discovery.link_graph import hits, pagerank

SIZE = 120


def web(seed):
    """A third of the nodes link nowhere, and the last ten have no edge at all."""
    rng = np.random.default_rng(seed)
    pairs = np.stack([rng.integers(0, 80, 500), rng.integers(0, 110, 500) ** 2 // 110], axis=1)
    pairs = np.unique(pairs, axis=0)
    graph = nx.empty_graph(SIZE, nx.DiGraph)
    graph.add_edges_from(pairs.tolist())
    return pairs[:, 0], pairs[:, 1], graph


def in_order(scores):
    return pytest.approx([scores[node] for node in range(SIZE)], abs=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_pagerank_agrees_with_networkx(seed):
    sources, targets, graph = web(seed)
    assert pagerank(sources, targets, SIZE) == in_order(nx.pagerank(graph, tol=1e-12))


@pytest.mark.parametrize("seed", range(5))
def test_hits_agrees_with_networkx(seed):
    sources, targets, graph = web(seed)
    hubs, authorities = hits(sources, targets, SIZE)
    their_hubs, their_authorities = nx.hits(graph, tol=1e-12, nstart=dict.fromkeys(graph, 1.0))
    assert hubs == in_order(their_hubs)
    assert authorities == in_order(their_authorities)


@pytest.mark.parametrize(("size", "even"), [(0, []), (4, [0.25] * 4)])
def test_scores_are_even_without_edges(size, even):
    none = np.empty(0, np.intp)
    for scores in (pagerank(none, none, size), *hits(none, none, size)):
        assert scores.tolist() == even
