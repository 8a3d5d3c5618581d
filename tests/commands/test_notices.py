"""What ``status``, the report and ``explain`` say of notices."""

import json
import re
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from parsel import Selector
from prometheus_client.parser import text_string_to_metric_families

from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.commands import explain
from scrapy_fedfresh.commands.printing import iso
from scrapy_fedfresh.commands.report import render
from scrapy_fedfresh.commands.report.figures import figures
from scrapy_fedfresh.commands.status import read_status
from scrapy_fedfresh.commands.status.metrics import print_metrics
from scrapy_fedfresh.commands.status.notices import FAULTS
from scrapy_fedfresh.commands.status.screen import print_screen
from scrapy_fedfresh.commands.status.table import print_status
from scrapy_fedfresh.coordinator.messages import Report
from scrapy_fedfresh.dates import parse_time
from scrapy_fedfresh.federation.events import StatusListener
from scrapy_fedfresh.federation.notices import courier
from scrapy_fedfresh.frontier.policy import Budget, Policy
from scrapy_fedfresh.graph.pages import page_key, place
from scrapy_fedfresh.hints.notices import NOTICE, Delivery, Word
from scrapy_fedfresh.storage.notices import NOTICES, NoticeRecord, NoticeTally
from scrapy_fedfresh.storage.schema import FEDERATION_STATUS
from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.harness.simulated import DAY_S, HOUR_S, MONDAY, Simulation, state_of

ROOT = Path(__file__).parents[2]
URL = "https://shop.example/product/7"
KEY = page_key(URL.encode())
NOW = MONDAY + 3 * HOUR_S
BUDGETED = Policy(budget=Budget(10, DAY_S), target=None, continuous=True)


@pytest.fixture
def store(tmp_path):
    with closing(SqliteStore(tmp_path / "state.sqlite3", write=True)) as store:
        yield store


def shown(store, capsys, document=None):
    """Return each form of output, after a crawl that has left this record of notices."""
    documents = {NOTICES.name: document} if document else {}
    coordinate(store, Policy(), MONDAY).finish(Report(documents=documents), MONDAY)
    status, found = read_status(state_of(store), NOW), figures(state_of(store), NOW)
    assert json.loads(json.dumps(status["notices"])) == found["notices"]
    forms = {"report": Selector(render(found)).xpath("normalize-space(//body)").get()}
    for name, show in (("screen", print_screen), ("detail", print_status)):
        show(status, NOW)
        forms[name] = capsys.readouterr().out
    print_metrics(status)
    return status["notices"], forms | {"metrics": capsys.readouterr().out}


def record(members=0, **tally):
    return NOTICES.encode(NoticeRecord(members=members, tally=NoticeTally(**tally)))


@pytest.mark.parametrize("document", [None, {"members": "many"}])
def test_nothing_is_shown_without_a_sound_record(store, capsys, document):
    notices, forms = shown(store, capsys, document)
    assert notices is None
    assert not any("notice" in text.lower() for text in forms.values())


@pytest.mark.parametrize(
    ("document", "line"),
    [
        (
            record(3, spared=1239.6, learned=87),
            "from 3 other members have spared about 1,240 fetches, and revealed 87 changes.",
        ),
        (
            record(spared=1.0, learned=1),
            "about 1 fetch, and revealed 1 change. No other member now has pages in common.",
        ),
        (record(bytes_sent=149), "spared nothing, as no other member has pages in common."),
        (record(), "No notices have passed yet."),
    ],
)
def test_one_line_gives_the_gain_or_says_why_there_is_none(store, capsys, document, line):
    _, forms = shown(store, capsys, document)
    assert all(line in forms[name] for name in ("screen", "detail", "report"))
    assert len([x for x in forms["screen"].splitlines() if "otices" in x]) == 1


def test_the_longer_forms_have_the_traffic(store, capsys):
    counts = {"sent": 5, "read": 7, "bytes_sent": 149, "bytes_read": 1298, "learned": 2}
    notices, forms = shown(store, capsys, record(1, spared=3.2, dropped={"replayed": 4}, **counts))
    dropped = dict.fromkeys(FAULTS, 0) | {"replayed": 4}
    assert notices == {"members": 1, "spared": 3, "dropped": dropped, **counts}
    for text in ("5 notices, 149 bytes", "7 notices, 1,298 bytes", "4 batches read before"):
        assert text in forms["detail"]
        assert text in forms["report"]
    samples = {
        (name.removeprefix("fedfresh_"), labels.get("direction") or labels.get("cause")): value
        for family in text_string_to_metric_families(forms["metrics"])
        for name, labels, value, *_ in family.samples
        if "notice" in name
    }
    assert samples == {
        ("notice_members", None): 1,
        ("notice_spared_fetches_total", None): 3,
        ("notice_learned_changes_total", None): 2,
        ("notices_total", "sent"): 5,
        ("notices_total", "read"): 7,
        ("notice_bytes_total", "sent"): 149,
        ("notice_bytes_total", "read"): 1298,
        **{("notice_dropped_batches_total", fault): count for fault, count in dropped.items()},
    }
    assert all(
        f"`{name}`" in (ROOT / "docs/reference/running.md").read_text() for name, _ in samples
    )


@pytest.mark.parametrize("members", [0, 1])
def test_members_that_pass_notices_are_not_urged_to_hold_rounds(store, members):
    documents = {NOTICES.name: record(members)}
    FEDERATION_STATUS.put(documents, replace(StatusListener("grocers", 3).status(), members=1))
    coordinate(store, Policy(), MONDAY).finish(Report(documents=documents), MONDAY)
    advice = read_status(state_of(store), NOW)["advice"]
    assert any("that a round needs" in text for text in advice) == (members == 0)


def test_every_cause_for_dropping_a_batch_has_its_words():
    source = "".join(map(Path.read_text, Path(courier.__file__).parent.glob("*.py")))
    assert set(re.findall(r'(?:BatchError|_count_dropped)\("(\w+)"', source)) == set(FAULTS)


def explained(store, capsys, policy, *notices):
    """Explain the page after notices, each a word and the hours after Monday that it spans."""
    coordinator = coordinate(store, policy, NOW)
    told = [(KEY, place(URL)[0], word, *MONDAY + HOUR_S * np.array(x)) for word, *x in notices]
    coordinator.notices.inbox.append(Delivery(np.array(told, NOTICE), 1))
    coordinator.finish(Report(), NOW)
    account = explain._account(state_of(store), KEY, NOW)
    json.dumps(account, allow_nan=False)
    explain._print(account, NOW)
    return account, capsys.readouterr().out


@pytest.mark.parametrize("policy", [Policy(), BUDGETED])
@pytest.mark.parametrize("word", [Word.CHANGED, Word.GONE])
def test_explain_names_the_member_who_told_of_a_change(store, capsys, policy, word):
    Simulation(store, Policy(), {URL: np.empty(0)}).run(MONDAY)
    account, text = explained(store, capsys, policy, (word, 1, 2))
    assert (account["notices"]["changed"], account["notices"]["unchanged_until"]) == (True, None)
    assert account["reason"].startswith("another member has told of a change")
    assert account["next_visit"] == iso(NOW)
    assert re.search(r"Another member +has told of a change, which is \d+% likely", text)


def test_explain_says_until_when_members_vouch_for_a_page(store, capsys):
    Simulation(store, Policy(), {URL: np.empty(0)}).run(MONDAY)
    before, text = explained(store, capsys, BUDGETED)
    assert before["notices"] is None
    assert "member" not in text

    quiet = (Word.UNCHANGED, -1, 1), (Word.UNCHANGED, 2, 2.5)
    account, text = explained(store, capsys, BUDGETED, *quiet)
    told, until = account["notices"], iso(MONDAY + 2.5 * HOUR_S)
    assert (told["changed"], told["unchanged_until"]) == (False, until)
    assert told["quiet_s"] == 1.5 * HOUR_S
    assert re.search(rf"Unchanged until +{re.escape(until)} .*say other members", text)
    assert account["reason"].startswith("other members have found it unchanged")
    assert parse_time(account["next_visit"]) >= parse_time(before["next_visit"])
