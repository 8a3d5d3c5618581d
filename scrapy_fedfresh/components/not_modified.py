"""The last middleware that a response passes, where the stored one takes the place of a 304."""

from typing import Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_fedfresh.components.observer import crawl_of


class NotModifiedMiddleware:
    """The other middlewares have had their turn on the stored response when it was fetched."""

    def __init__(self, crawler: Crawler) -> None:
        self._responses = crawl_of(crawler).responses

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_response(self, request: Request, response: Response) -> Response:
        return self._responses.restore(request, response)
