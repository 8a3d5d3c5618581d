"""Compares what today's commands print with what a release's did."""

import pytest

from tests.releases.release import SHOP

# The fields that the passing of time leaves alone.
STATUS = [
    *("state", "updated", "mode", "pages", "unfetched", "failing", "gone", "undelivered"),
    *("observations", "left_out", "hints", "model", "federation"),
]
EXPLAIN = [
    *("url", "state", "found", "found_on", "redirects_to", "duplicate_of", "last_fetched"),
    *("last_changed", "revisits", "history", "importance_factors", "rule"),
]


def like(value, old):
    """Return a value without the fields that *old* lacks, since later releases may add some."""
    if isinstance(value, dict) and isinstance(old, dict) and old:
        return {name: like(value[name], old[name]) for name in old if name in value}
    if isinstance(value, list) and isinstance(old, list) and len(value) == len(old):
        return list(map(like, value, old))
    return value


def assert_kept(value, old, fields):
    old = {name: old[name] for name in fields}
    assert like(value, old) == old


def assert_same_status(project):
    status, old = project.printed("status"), project.frozen.printed["status"]
    assert_kept(status, old, STATUS)
    assert len(status["restless"]) == len(old["restless"])
    for page, before in zip(status["restless"], old["restless"], strict=True):
        assert_kept(page, before, before.keys() - {"setting", "question"})  # which are advice
    assert_kept(status["budget"], old["budget"], ["requests", "period_s"])
    assert_kept(status["validators"], old["validators"], ["honest"])


def assert_same_pages(project, urls):
    for url in urls:
        assert_kept(
            project.printed("explain", url), project.frozen.printed["explain"][url], EXPLAIN
        )


def assert_same_model(project):
    outputs = project.model_outputs()
    for name, old in project.frozen.printed["export-model"].items():
        assert outputs[name] == pytest.approx(old, rel=1e-4)


def new_events(project):
    """Check that the change log goes on from the release's, and return what has been added."""
    old, changes = project.frozen.printed["changes"], project.changes()
    assert like(changes[: len(old)], old) == old
    first = old[0]["cursor"]
    assert [change["cursor"] for change in changes] == list(range(first, first + len(changes)))
    return {(change["url"].removeprefix(SHOP), change["event"]) for change in changes[len(old) :]}


def by_name(items):
    return sorted(items, key=lambda item: item["name"])
