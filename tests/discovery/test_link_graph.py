import tracemalloc

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_digest

from scrapy_fedfresh.discovery.link_graph import MAX_EDGES, MAX_LINKS, MAX_PAGES, LinkGraph
from scrapy_fedfresh.errors import StateError

quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)
keys = st.sampled_from([0, 1, 2, 8, 16, 2**63, 2**64 - 2, 2**64 - 1])
fetches = st.lists(st.tuples(keys, st.lists(keys)), max_size=12)


def graph_of(records, **bounds):
    graph = LinkGraph(**bounds)
    for at, (page, links) in enumerate(records):
        graph.record(page, links, at)
    return graph


def linked(graph):
    return {link for page in graph.rank().keys.tolist() for link in graph.links_of(page)}


@quick
@given(fetches)
def test_the_graph_holds_each_pages_latest_links(records):
    latest, changed = {}, 0
    for page, links in records:
        changed += len(latest.get(page, set()) ^ (set(links) - {page}))
        latest[page] = set(links) - {page}
    graph = graph_of(records)
    assert (graph.edges, graph.changed) == (sum(map(len, latest.values())), changed)
    ranks = graph.rank()
    expected = nx.pagerank(nx.DiGraph(latest), tol=1e-9, max_iter=500)
    assert ranks.keys.tolist() == sorted(expected)
    assert ranks.popularity == pytest.approx(
        [len(expected) * expected[key] for key in sorted(expected)], abs=0.01
    )
    assert linked(graph) == set().union(*latest.values())
    assert graph.changed == 0


def test_hubs_and_authorities_have_a_mean_of_one():
    ranks = graph_of([(1, [3, 4]), (2, [3])]).rank()
    assert (ranks.hub.argmax(), ranks.authority.argmax()) == (0, 2)
    assert [ranks.hub.mean(), ranks.authority.mean()] == pytest.approx([1, 1])


def test_the_same_links_in_another_order_change_nothing():
    graph = graph_of([(1, [8, 16, 24])])
    graph.rank()
    graph.record(1, [24, 1, 16, 8, 8], 5.0)
    assert (graph.edges, graph.changed) == (3, 0)


def test_a_page_keeps_its_first_links():
    graph = graph_of([(1000, range(1000, 0, -1))])
    assert linked(graph) == set(range(1000 - MAX_LINKS, 1000))


@pytest.mark.parametrize("bounds", [{"max_edges": 200}, {"max_pages": 50}])
def test_a_full_graph_keeps_popular_pages_and_takes_new_ones(bounds):
    graph = graph_of([(0, [9999])], **bounds)
    for page in range(1, 400):
        graph.record(page, [0, 1000 + page, 2000 + page], page)
        assert graph.edges <= bounds.get("max_edges", MAX_EDGES)
        assert len(graph) <= bounds.get("max_pages", MAX_PAGES)
        if page % 10 == 0:
            graph.rank()
    assert {9999, 1399} <= linked(graph)
    assert graph.edges == 3 * len(graph) - 2


def test_the_graph_is_small_at_its_bounds():
    rows = np.random.default_rng(0).integers(0, 2**64, (MAX_PAGES, 11), np.uint64)
    tracemalloc.start()
    try:
        graph = graph_of((int(row[0]), row[1:].tolist()) for row in rows)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert graph.edges == MAX_EDGES
    assert held < 15 * 2**20


@quick
@given(fetches, st.randoms(use_true_random=False))
def test_workers_that_merge_have_the_newer_links_of_each_page(records, rng):
    workers = [LinkGraph(), LinkGraph()]
    for at, (page, links) in enumerate(records):
        rng.choice(workers).record(page, links, at)
    whole = graph_of(records)
    for worker, data in zip(workers, [worker.dump() for worker in workers[::-1]], strict=True):
        worker.merge(data)
        assert worker.edges == whole.edges
        assert worker.rank().popularity == pytest.approx(whole.rank().popularity)
        worker.merge(data)
        assert worker.changed == 0


def test_merging_keeps_to_the_bounds():
    graph = LinkGraph(max_pages=10)
    graph.merge(graph_of((page, [page + 1]) for page in range(100)).dump())
    assert 0 < len(graph) <= 10


def test_damaged_data_is_refused_whole():
    data, graph = graph_of([(1, [2, 3]), (2, [1])]).dump(), LinkGraph()
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(StateError, match="corrupt"):
                graph.merge(damaged)
    with pytest.raises(StateError, match="corrupt"):
        graph.merge(xxh3_64_digest(data[8:-1]) + data[8:-1])
    assert len(graph) == 0


def test_a_newer_format_is_refused():
    body = b"\2\0\1"
    with pytest.raises(StateError, match="Upgrade"):
        LinkGraph().merge(xxh3_64_digest(body) + body)
