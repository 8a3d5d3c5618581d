"""Runs a mirror without a crawl, and reads its tables."""

import math
from dataclasses import dataclass, field
from datetime import UTC
from pathlib import Path

import sqlalchemy as sa

from scrapy_fedfresh.dataset.mirror import Mirror
from scrapy_fedfresh.dataset.mirror.source import Coverage, Project, Survey
from tests.harness.targets import connected, execute


@dataclass
class Crawl:
    """One that has ended, and whose holds let everything through unless it ``keeps``."""

    pages: dict = field(default_factory=dict)
    coverage: Coverage = Coverage.WHOLE
    keeps: bool = False
    asked: tuple | None = None
    has_ended = True

    def survey(self, note_activity):
        return Survey(self.pages, self.coverage)

    def may_remove(self, hold, lost, *, is_whole):
        self.asked = hold.count, hold.total, lost
        return not self.keeps

    def end_hold(self):
        pass


def mirror(url, table="shop", state="shop", crawl=None, project=None, history_s=math.inf):
    target = Mirror(url, Path(), table, crawl or Crawl(), project or Project(), history_s)
    target.begin(state, 0)
    return target


def sync(dataset, url, items=(), **names):
    """Return whether the table had to be filled."""
    dataset.write(dict(items))
    return any([step.filled for step in dataset.steps(mirror(url, **names))])  # noqa: C419


def is_mysql(url):
    return url.startswith("mysql")


def ages(url):
    with connected(url) as connection:
        query = sa.Table("shop", sa.MetaData(), autoload_with=connection).select()
        return {row["_key"]: dict(row) for row in connection.execute(query).mappings()}


def seconds(moment):
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def history(url, columns="_op, _key, n"):
    return [
        tuple(x) for x in execute(url, f"SELECT {columns} FROM shop_history ORDER BY _at, _key")
    ]
