"""Each worker adds its own changes to the documents that all of them write."""

from functools import partial

from scrapy_fedfresh.coordinator.merges import Merge
from scrapy_fedfresh.discovery.topic.relevance import Relevance
from scrapy_fedfresh.discovery.traps.detector import StoredTraps, _Shape
from scrapy_fedfresh.discovery.traps.session_ids import StoredSessionIds, _Rule
from scrapy_fedfresh.discovery.traps.stored import Guesses, merge_guesses
from scrapy_fedfresh.monitoring.left_out import RECENT_PER_REASON, LeftOutLog, merge_left_out
from scrapy_fedfresh.storage.schema import LEFT_OUT
from tests.discovery.topic.test_relevance import FOOD, SKY, article, taught


def leaving_out(before, urls):
    log = LeftOutLog(before)
    for url in urls:
        log.add(str(url), "blocked")
    return Merge(LEFT_OUT, before, log.dump(), partial(merge_left_out, before, log.dump()))


def test_counts_add_up_even_if_another_writes_in_between(open_redis_store, monkeypatch):
    many = range(100, 100 + 2 * RECENT_PER_REASON)
    with open_redis_store() as one, open_redis_store() as two:
        leaving_out(None, [1, 2]).commit(one)
        before, commit = LEFT_OUT.read(one), one.commit

        def overtaken(batch):
            monkeypatch.undo()
            leaving_out(before, [3, 4]).commit(two)
            commit(batch)

        monkeypatch.setattr(one, "commit", overtaken)
        (first := leaving_out(before, [2, 4, 5])).commit(one)
        assert LEFT_OUT.read(two).recent == {"blocked": list("12345")}
        leaving_out(first.mine, many).commit(one)
        assert LEFT_OUT.read(two).counts == {"blocked": 5 + len(many)}


def test_empty_pages_add_up_and_what_clears_a_page_or_doubts_a_rule_holds():
    def guesses(empty, vouched, copies):
        shapes = [(name, _Shape(count)) for name, count in enumerate(empty)]
        traps = StoredTraps(shapes, vouched=[(key, 1) for key in vouched])
        rules = [(0, _Rule({"sid"}, copies))]
        return Guesses(traps=traps, session_ids=StoredSessionIds(rules=rules)).pack()

    before = guesses([10, 10, 10], [1, 2], 5)
    mine, theirs = guesses([15, 0, 10], [2, 3], 9), guesses([12, 30, 0], [1, 2, 4], -25)
    merged = Guesses.unpack(merge_guesses(before, mine, theirs))
    assert {name: shape.empty for name, shape in merged.traps.shapes} == {0: 17, 1: 0, 2: 0}
    assert sorted(dict(merged.traps.vouched)) == [2, 3, 4]
    assert merged.session_ids.rules[0][1].copies == -25


def test_a_topic_counts_each_page_and_each_example_once():
    one, two = taught([], 2), taught([], 2)
    stored = one.save()[0]
    for number in range(6):
        worker = (one, two)[number % 2]
        worker.read(article(SKY if number < 3 else FOOD, number), learn=True)
        stored = worker.save()[1](stored)
    known, *crawled = Relevance([], stored)._topic._pages
    assert (known, sum(crawled)) == (2, 6)

    mine, onto = taught(["recipes"], 0).save()
    assert onto(stored) == mine
