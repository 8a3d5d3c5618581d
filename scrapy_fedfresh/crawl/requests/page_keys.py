"""Which page a request is for. The crawl, its sources and the commands all ask here."""

from scrapy import Request
from scrapy.utils.request import RequestFingerprinter, RequestFingerprinterProtocol

from scrapy_fedfresh.change.url_params import without_params
from scrapy_fedfresh.graph.pages import page_key

# Each takes some 200 bytes. A large shop's menus alone may have thousands of links.
REMEMBERED_KEYS = 8192


class PageKeys:
    """A key is a hash of the fingerprint that a request has without the ``ignored`` parameters."""

    def __init__(
        self, fingerprinter: RequestFingerprinterProtocol, ignored: tuple[str, ...]
    ) -> None:
        self.ignored = ignored
        self._fingerprinter = fingerprinter
        self._recent: dict[str, int] = {}

    def ignoring(self, names: tuple[str, ...]) -> "PageKeys":
        return PageKeys(self._fingerprinter, names)

    def of(self, request: Request) -> int:
        """Identify a request. Most links are a site's menus, so recent keys are remembered."""
        url = without_params(request.url, self.ignored)
        by_url_alone = (
            type(self._fingerprinter) is RequestFingerprinter
            and request.method == "GET"
            and not request.body
            and "verbatim_url" not in request.meta
        )
        if by_url_alone and (key := self._recent.get(url)):
            return key
        plain = request if url == request.url else request.replace(url=url)
        key = page_key(self._fingerprinter.fingerprint(plain))
        if by_url_alone:
            if len(self._recent) >= REMEMBERED_KEYS:
                self._recent.clear()
            self._recent[url] = key
        return key

    def of_url(self, url: str) -> int:
        """Identify a plain GET. Any thread may call this."""
        request = Request(without_params(url, self.ignored))
        return page_key(self._fingerprinter.fingerprint(request))
