"""The stored record of what crawls could not deliver."""

from msgspec import Struct

from scrapy_fedfresh.storage.schema import Document


class Shortfall(Struct, array_like=True):
    key: int
    cause: str
    at: float
    steps: int = 0  # how many the visit had taken when it was cut
    url: str | None = None  # of a request that is no page, and so is stored nowhere else


class Shortfalls(Struct):
    pages: list[Shortfall] = []  # the latest last


SHORTFALLS = Document("shortfalls", Shortfalls, "record of shortfalls")
