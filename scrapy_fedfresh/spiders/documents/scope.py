"""The folders that a crawl keeps to."""

import re
from urllib.parse import SplitResult, urljoin, urlsplit

from w3lib.url import canonicalize_url, safe_url_string

_WEB = ("http", "https")
_INDEX_FILE = re.compile(r"/index\.(?:html?|php)$")


class Scope:
    """A folder is the same under http and https, and its pages are fetched as its start URL was."""

    def __init__(self, start_urls: list[str]) -> None:
        #: The scheme of each host and path.
        self.folders: dict[tuple[str, str], str] = {}
        self._starts: set[str] = set()
        for url in map(_split, start_urls):
            # Only its answer tells whether /docs is a file or a folder.
            if url.path.endswith("/") or _names_a_file(url.path):
                self.folders[url.netloc, _folder(url.path)] = url.scheme

    def add_start(self, asked: str, answered: str) -> None:
        """Add the folder in which a start URL has ended, or its own if that lies above."""
        path, end = _split(asked).path, _split(answered)
        choices = [f"{path.rstrip('/')}/", _folder(path if _names_a_file(path) else end.path)]
        folder = next(filter(end.path.startswith, choices), _folder(end.path))
        self.folders[end.netloc, folder] = end.scheme
        self._starts.add(_INDEX_FILE.sub("/", end.geturl()))

    def find(self, url: str) -> str | None:
        """Return the URL to fetch, or None if it is outside."""
        try:
            parts = _split(url)
        except ValueError:
            return None
        if parts.scheme in _WEB:
            for slash in re.finditer("/", parts.path):
                if scheme := self.folders.get((parts.netloc, parts.path[: slash.end()])):
                    return parts._replace(scheme=scheme).geturl()
        return None

    def has_host(self, url: str) -> bool:
        return any(
            url.lower().startswith(f"{x}://{host}/") for host, _ in self.folders for x in _WEB
        )

    def is_start(self, url: str) -> bool:
        """A site's menus may name its start page by its folder, or by its index file."""
        return _INDEX_FILE.sub("/", url) in self._starts


def is_same(url: str, other: str) -> bool:
    return canonicalize_url(url).partition(":")[2] == canonicalize_url(other).partition(":")[2]


def _split(url: str) -> SplitResult:
    parts = urlsplit(safe_url_string(url))
    host = parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")
    # Joining resolves any "..", which could lead out of a folder.
    path = urlsplit(urljoin("http://host/", f".{parts.path}")).path if "/." in parts.path else ""
    return parts._replace(netloc=host, path=path or parts.path or "/", fragment="")


def _folder(path: str) -> str:
    return path[: path.rindex("/") + 1]


def _names_a_file(path: str) -> bool:
    return bool(re.search(r"\.[a-zA-Z]+$", path))
