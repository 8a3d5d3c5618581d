"""Datasets for a mirror to follow."""

from contextlib import ExitStack, closing
from itertools import count

import pytest

from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.dataset.feeding import Dataset


@pytest.fixture
def make_dataset(tmp_path):
    paths = (tmp_path / f"{number}.sqlite3" for number in count())
    with ExitStack() as stack:
        yield lambda: Dataset(stack.enter_context(closing(SqliteStore(next(paths), write=True))))


@pytest.fixture
def dataset(make_dataset):
    return make_dataset()
