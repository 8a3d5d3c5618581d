from contextlib import closing

import msgpack
import pytest

from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.coordinator.messages import Report, Result
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.graph.pages import Outcome
from scrapy_fedfresh.monitoring.summary import (
    MOST_VOLATILE,
    StatusWriter,
    read_overview,
    requests_sent,
)
from scrapy_fedfresh.storage.base import Batch
from scrapy_fedfresh.storage.schema import OVERVIEW, Overview, PageRecord
from scrapy_fedfresh.storage.sqlite import SqliteStore

NOW = 1_800_000_000


@pytest.fixture
def coordinator(tmp_path):
    with closing(
        coordinate(SqliteStore(tmp_path / "state", write=True), Policy(), NOW)
    ) as coordinator:
        yield coordinator


def tell(coordinator, writer, report, now=NOW, *, alone=False):
    writer.note(report.spent, {x.key: x.record for x in report.results}, now)
    coordinator.store.commit(
        Batch(documents={"overview": OVERVIEW.encode(writer.update(now, alone=alone))})
    )
    return read_overview(coordinator.store)


def record_of(*outcomes, volatile=b""):
    record = PageRecord(volatile=volatile)
    for outcome in outcomes:
        record.add_visit(NOW, outcome)
    return record


def test_a_quiet_pages_record_spends_no_byte_on_volatile_fields():
    assert msgpack.unpackb(PageRecord(history=b"12345").pack())[-1] == b"12345"
    assert PageRecord.unpack(PageRecord(volatile=b"x").pack()).volatile == b"x"


def test_a_failure_does_not_end_a_row_of_changes():
    changed, failed = Outcome.CHANGED, Outcome.FAILED
    assert record_of(changed, Outcome.UNCHANGED, changed, failed, changed).changes_in_a_row() == 2
    assert record_of(changed, Outcome.UNCHANGED).changes_in_a_row() == 0


def test_workers_requests_add_up_and_are_forgotten_after_a_day(coordinator):
    one, other = (
        StatusWriter(coordinator.store, coordinator.frontier, coordinator.sources.table)
        for _ in range(2)
    )
    tell(coordinator, one, Report(spent=3))
    tell(coordinator, other, Report(spent=4))
    overview = tell(coordinator, one, Report(spent=5), NOW + 7200)
    assert (
        requests_sent(overview, NOW + 7200, 3600),
        requests_sent(overview, NOW + 7200, 86_400),
    ) == (5, 12)
    assert not tell(coordinator, one, Report(), NOW + 100_000).spending


def test_many_runs_leave_one_entry(coordinator):
    for _ in range(20):
        writer = StatusWriter(coordinator.store, coordinator.frontier, coordinator.sources.table)
        tell(coordinator, writer, Report(spent=1), alone=True)
        overview = tell(coordinator, writer, Report(spent=1), alone=True)
    assert (len(overview.spending), requests_sent(overview, NOW, 3600)) == (2, 40)


def test_the_latest_volatile_pages_are_listed_until_they_are_quiet(coordinator):
    writer, volatile = (
        StatusWriter(coordinator.store, coordinator.frontier, coordinator.sources.table),
        record_of(*[Outcome.CHANGED] * 3, volatile=b"x"),
    )
    results = [Result(key, NOW, Outcome.CHANGED, volatile) for key in range(MOST_VOLATILE + 5)]
    tell(coordinator, writer, Report(results=results))
    overview = tell(
        coordinator, writer, Report(results=[Result(5, NOW, Outcome.UNCHANGED, PageRecord())])
    )
    assert overview.volatile == list(range(6, MOST_VOLATILE + 5))


def test_an_overview_from_before_hints_were_surveyed_is_read(coordinator):
    stored = [1, {}, [9], [["example.com", True, 0.9, 0.1, 4.0]], 1, 1]
    coordinator.store.commit(Batch(documents={"overview": stored}))
    overview = read_overview(coordinator.store)
    assert (overview.hints[0].host, overview.hint_use.hosts) == ("example.com", [])


@pytest.mark.parametrize("stored", [7, "text", [1, 2, 3, 4, 5, 6], [2, {}, [9], [], 0, 0]])
def test_a_malformed_or_newer_overview_counts_as_none(coordinator, stored):
    coordinator.store.commit(Batch(documents={"overview": stored}))
    assert read_overview(coordinator.store) == Overview()
