"""Stored items through a feed exporter, as a crawl would pass them."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from inspect import iscoroutinefunction
from itertools import chain
from json import JSONEncoder
from typing import IO, Any
from uuid import UUID

from itemadapter import ItemAdapter
from scrapy import Field, Item
from scrapy.crawler import Crawler
from scrapy.exporters import BaseItemExporter, CsvItemExporter
from scrapy.utils.misc import build_from_crawler

from scrapy_fedfresh.commands.printing import warn
from scrapy_fedfresh.crawl.serialisation.values import look_up
from scrapy_fedfresh.dataset.entries import MOST_FIELDS
from scrapy_fedfresh.dataset.values import Fields, for_json, unpack
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.storage.items import Entry

# Some spreadsheets skip leading space, and some take the full-width signs for these.
_FORMULA = re.compile(r"[\t\r\n]|[\s\0\ufeff]*[-+=@\uff0d\uff0b\uff1d\uff20]")
_NUMBER = re.compile(r" *[-+][\d.,]*\d([eE][-+]?\d+)?%? *", re.ASCII)


def write_feed(
    file: IO[bytes],
    kind: type[BaseItemExporter],
    crawler: Crawler,
    chunks: Iterator[list[Entry]],
    names: list[str],
) -> int:
    """Return the number of items. ``names`` are the fields of them all."""
    settings, first = crawler.settings, next(filter(None, chunks), [])
    fields = settings.getdictorlist("FEED_EXPORT_FIELDS") or None
    if fields is None and isinstance(kind, type) and issubclass(kind, CsvItemExporter):
        fields = _columns(first, names)
    indent = settings["FEED_EXPORT_INDENT"]
    count, entry = 0, None
    try:
        exporter = build_from_crawler(
            kind,
            crawler,
            file,
            fields_to_export=fields,
            encoding=settings["FEED_EXPORT_ENCODING"],
            indent=None if indent is None else int(indent),
        )
        _adapt(exporter)
        exporter.start_exporting()
        for entry in chain(first, chain.from_iterable(chunks)):
            exporter.export_item(_item(entry.item_class, unpack(entry.value or b"")))
            count += 1
        entry = None
        exporter.finish_exporting()
    except (FedfreshError, OSError):
        raise
    except Exception as error:  # exporters and serializers are the project's own code
        subject = f"the item {entry.key!r}" if entry else "the feed"
        raise FedfreshError(
            f"{kind.__name__} cannot write {subject} ({type(error).__name__}: {error}). Check "
            "the format, the FEED_EXPORT_* settings and the serializers of the item's fields."
        ) from error
    return count


def _columns(entries: list[Entry], names: list[str]) -> list[str]:
    if len(names) >= MOST_FIELDS:
        warn(f"Only {MOST_FIELDS:,} fields get a column. Choose them with FEED_EXPORT_FIELDS.")
    classes = filter(None, map(_stand_in, sorted({entry.item_class for entry in entries})))
    return list(dict.fromkeys(chain(*(kind.fields for kind in classes), names)))


def _item(item_class: str, values: Fields) -> Fields | Item:
    if (kind := _stand_in(item_class)) is None:
        return values
    if not values.keys() <= kind.fields.keys():  # the class has changed, or allows extra fields
        kind.fields.update({name: Field() for name in values if name not in kind.fields})
    return kind(values)


@cache
def _stand_in(item_class: str) -> type[Item] | None:
    """Make a class with the same fields. The real one's validators have had their turn."""
    kind = look_up(item_class)
    if not (isinstance(kind, type) and ItemAdapter.is_item_class(kind)):
        return None
    if not (names := ItemAdapter.get_field_names_from_class(kind)):
        return None
    stand_in: type[Item] = type(kind.__name__, (Item,), {})
    stand_in.fields = {x: Field(ItemAdapter.get_field_meta_from_class(kind, x)) for x in names}
    return stand_in


def _adapt(exporter: Any) -> None:
    steps = (exporter.start_exporting, exporter.export_item, exporter.finish_exporting)
    if any(map(iscoroutinefunction, steps)):
        raise TypeError("its methods are coroutines, which only a crawl can run")
    if isinstance(exporter, CsvItemExporter):
        exporter.csv_writer = _WithoutFormulas(exporter.csv_writer)  # type: ignore[assignment]
    if isinstance(encoder := getattr(exporter, "encoder", None), JSONEncoder):
        encoder.default = partial(_as_json, encoder.default)  # type: ignore[method-assign]
        encoder.allow_nan = False
        encoder.encode = partial(_valid_json, encoder.encode)  # type: ignore[method-assign]


def _valid_json(encode: Callable[[Any], str], item: Any) -> str:
    """Write NaN and huge integers as events do, and escape lone surrogates."""
    try:
        text = encode(item)
    except ValueError:
        text = encode(for_json(item))
    return text.encode(errors="backslashreplace").decode()


def _as_json(default: Callable[[Any], Any], value: Any) -> Any:
    """Give a form to the stored values for which a stock feed would lose the item."""
    try:
        return default(value)
    except TypeError:
        if isinstance(value, bytes | UUID):
            return for_json(value)
        raise


class _WithoutFormulas:
    """A CSV writer that puts an apostrophe before what a spreadsheet would evaluate."""

    def __init__(self, writer: Any) -> None:
        self._writer = writer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._writer, name)

    def writerow(self, row: Iterable[Any]) -> Any:
        return self._writer.writerow(map(_inert, row))

    def writerows(self, rows: Iterable[Iterable[Any]]) -> None:
        self._writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: Any) -> Any:
    text = str(cell)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else cell
