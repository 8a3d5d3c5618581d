"""Which hosts a crawl has seen just as anyone would, so that it may tell others of their pages."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.http import Response

from scrapy_fedfresh.crawl.credentials import names_a_credential
from scrapy_fedfresh.crawl.rendering import is_rendered
from scrapy_fedfresh.graph.pages import host_id, host_name
from scrapy_fedfresh.masking import masked

# The one is judged by its contents, and the other is not for the site.
_JUDGED_APART = (b"Cookie", b"Proxy-Authorization")
MOST_COOKIES = 10_000


class HostPrivacy:
    """One request that may have proved who is asking makes its host private for the process.

    A cookie proves nothing if the host gave it to an anonymous visitor, and nothing has been sent
    since that could have been a login.
    """

    def __init__(self, domains: Sequence[str]) -> None:
        self._domains = domains  # all of them, if it is empty
        #: A host is in one of these from its first download on. Any thread may look one up.
        self.public: set[int] = set()
        self.private: set[int] = set()
        self._anonymous_cookies: set[int] = set()
        self._may_have_logged_in = False

    def note(self, response: Response, request: Request) -> None:
        """Take in a download, which may be that of a redirect."""
        host = host_id(host_name(request.url))
        if has_credentials := _has_credentials(request):
            self._may_have_logged_in = True
        if host in self.private:
            return
        sent = (x for line in request.headers.getlist(b"Cookie") for x in line.split(b";"))
        cookies = {hash((host, cookie.strip())) for cookie in sent}
        has_session = cookies and (self._may_have_logged_in or cookies - self._anonymous_cookies)
        if (
            has_credentials
            or has_session
            or not (host in self.public or self._is_listed(request.url))
        ):
            self.private.add(host)
            self.public.discard(host)
            return
        self.public.add(host)
        if len(self._anonymous_cookies) > MOST_COOKIES:
            self._anonymous_cookies = cookies
        for line in response.headers.getlist(b"Set-Cookie"):
            self._anonymous_cookies.add(hash((host, line.partition(b";")[0].strip())))

    def _is_listed(self, url: str) -> bool:
        names = (f".{host_name(url)}", f".{urlsplit(url).hostname}")
        is_named = any(name.endswith(f".{domain}") for name in names for domain in self._domains)
        return is_named or not self._domains


def _has_credentials(request: Request) -> bool:
    """A body may hold a password, and a browser has cookies that Scrapy does not see."""
    headers = (name for name in request.headers if name not in _JUDGED_APART)
    return (
        request.method not in ("GET", "HEAD")
        or masked(request.url) != request.url
        or any(map(names_a_credential, headers))
        or is_rendered(request)
    )
