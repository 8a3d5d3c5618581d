"""Finds the stored response for each request of a crawl that must send none."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.http import Response

from scrapy_fedfresh.change.comparison import Reparse
from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.crawl.output.date_fields import known_dates
from scrapy_fedfresh.crawl.responses.stored import THE_PAGE, StoredResponses, asking_digest
from scrapy_fedfresh.storage.responses import ResponseStore
from scrapy_fedfresh.storage.schema import DATE_FIELDS, DateFields, PageRecord


class Offline:
    def __init__(self, state: State) -> None:
        #: A digest of what the project does to every request, which this crawl leaves out.
        self.downloading = 0
        self._store = state.store
        self._responses = ResponseStore(state.store)
        self._dates = DATE_FIELDS.read(state.store) or DateFields()
        # By what stands for a page in the crawl: its responses, and when they were fetched.
        self._open: dict[object, tuple[StoredResponses, float]] = {}
        self._answers: WeakKeyDictionary[Request, Response | Request] = WeakKeyDictionary()

    def prepare_page(self, page: object, request: Request, holders: Sequence[int]) -> bool:
        """Say whether one of the ``holders``, which all end at the request's URL, can answer it."""
        stored = self._store.find(holders)
        asking = asking_digest(request, [], self.downloading)
        records = {x: PageRecord.unpack(stored[x][1].record) for x in holders if x in stored}
        for key, record in records.items():
            data = self._responses.get({key: record.responses}).get(key)
            if responses := StoredResponses.unpack(data, asking):
                self._open[page] = responses, float(stored[key][0]["fetched_at"][0])
                return self.prepare_step(page, request, THE_PAGE)
        # A crawl stops short of a URL that another page has the items of, and stores no response.
        url = records[holders[0]].final_url if holders[0] in records else None
        if url and url != request.url and not stored[holders[0]][0]["target"][0]:
            self._answers[request] = request.replace(url=url)
        return request in self._answers

    def prepare_step(self, page: object, request: Request, step: int) -> bool:
        """Say whether a page took this step when it was fetched."""
        if page in self._open:
            responses, fetched_at = self._open[page]
            if (response := responses.answer(step, request, fetched_at)) is not None:
                self._answers[request] = response
            if responses.is_used_up:
                del self._open[page]
        return request in self._answers

    def answer(self, request: Request) -> Response | Request | None:
        return self._answers.pop(request, None)

    def reparse(self, callback: int, *, has_new_code: bool) -> Reparse:
        """Under the same code, a date that moves is taken to drift unless a fetch has denied it."""
        steady = None if has_new_code else known_dates(self._dates, callback, drifting=False)
        return Reparse(known_dates(self._dates, callback, drifting=True), has_new_code, steady)
