"""Which of the spider's URLs a link, an id or a slug stands for."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TypeVar
from urllib.parse import unquote, urljoin, urlsplit

MAX_LINKS = 10_000  # Reading more would hold up the event loop.
_MAX_URL_LENGTH = 2083  # Scrapy's own limit.
_MAX_TOKENS = 12
_TELLING_LENGTH = 4  # A shorter token may equal a count or a rank by chance.

_PAGE_ENDINGS = (".html", ".htm", ".php", ".json")
_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:")
_DOTS = re.compile(r"(?:\.\.?/)*")
_PAGING = re.compile(r"(?<=[?&/])(?:page|offset|start|skip|cursor|after)[=/-][^&/?]*")
_DIGITS = re.compile(r"\d+")
_ID_NAME = re.compile(r"(?:(?i:(?:^|[^a-z])id|uid|sku|slug|handle|key|code|pk|ref)|Id|ID|\*)$")

Field = TypeVar("Field", bound=Hashable)


class Targets:
    """The spider's URLs by address: a URL without its scheme, fragment and percent-encoding."""

    def __init__(self, base_url: str, urls: Iterable[str]) -> None:
        self._base_url = base_url
        self.host = urlsplit(base_url).netloc.lower()
        self._folders: dict[str, str] = {}
        self.urls: dict[str, list[str]] = {}
        for url in urls:
            self.urls.setdefault(self.address(url), []).append(url)
        self.urls.pop("", None)

    def address(self, reference: str) -> str:
        """Where a link leads, or "" if to no other page. It spares a ``urljoin`` for each link."""
        reference = reference.partition("#")[0].strip()
        if not reference or len(reference) > _MAX_URL_LENGTH:
            return ""
        if reference[0] == "/" and reference[:2] != "//":
            address = self.host + reference
        elif reference[:8].lower().startswith(("http://", "https://", "//")):
            host, _, path = reference.partition("//")[2].partition("/")
            address = f"{host.lower()}/{path}"
        elif _SCHEME.match(reference):
            return ""
        elif reference[0] == "?":
            address = self.host + (urlsplit(self._base_url).path or "/") + reference
        else:
            name = _DOTS.sub("", reference, count=1) if reference[0] == "." else reference
            address = self._folder(reference.removesuffix(name)) + name
        if "/./" in address or "/../" in address:
            host, _, path = address.partition("/")
            address = host + urljoin("http://host", "/" + path).removeprefix("http://host")
        return unquote(address) if "%" in address else address

    def _folder(self, dots: str) -> str:
        if dots not in self._folders:
            self._folders[dots] = self.host + urlsplit(urljoin(self._base_url, dots or "./")).path
        return self._folders[dots] or "/"

    def leads_to(self, address: str, reference: str) -> bool:
        return may_be_url(reference) and self.address(reference) == address

    def without(self, addresses: Iterable[str]) -> Targets:
        """What is left to look for: neither ``addresses`` nor the other pages of this list.

        A page's number would else be taken for the id of an entry.
        """
        own = _split(_PAGING.sub("", self.address(self._base_url)))[0]
        found = set(addresses)
        rest = Targets(self._base_url, ())
        for address, urls in self.urls.items():
            if address not in found:
                stem, is_paging = _PAGING.subn("", address)
                if not is_paging or _split(stem)[0] != own:
                    rest.urls[address] = urls
        return rest

    def aliases(self, addresses: Collection[str]) -> dict[str, str]:
        """For those of ``addresses`` that the spider follows, the address that it asks for.

        It may add or remove parameters and a closing slash, so a URL that no link spells out is
        matched by its path and by parameters that do not contradict it.
        """
        aliases = {address: address for address in self.urls if address in addresses}
        by_path: dict[str, list[str]] = defaultdict(list)
        by_parameter: dict[tuple[str, str, str], list[str]] = defaultdict(list)
        for address in self.urls.keys() - aliases.keys():
            path, query = _split(address)
            by_path[path].append(address)
            for name, value in query.items():
                by_parameter[path, name, value].append(address)
        for address in addresses if by_path else ():
            if address in aliases or address.partition("?")[0].rstrip("/") not in by_path:
                continue
            path, query = _split(address)
            choices = [by_parameter.get((path, *pair), []) for pair in query.items()]
            for choice in (*choices, by_path[path]):
                if len(choice) == 1 and _agree(query, _split(choice[0])[1]):
                    aliases[address] = choice[0]
                    break
        return aliases


class Tokens:
    """The ids and slugs from which a spider may have built URLs."""

    def __init__(self, addresses: Collection[str]) -> None:
        self.addresses = addresses

    @cached_property
    def templates(self) -> dict[str, dict[str, str]]:
        """For each token, the addresses that hold it, by what is left of them without it."""
        split = {address: re.split(r"[/?&]", address.rstrip("/")) for address in self.addresses}
        counts = Counter(piece for pieces in split.values() for piece in pieces)
        by_template: dict[tuple[str, bool], dict[str, list[str]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for address, pieces in split.items():
            shape = [piece if counts[piece] > 1 else piece.rpartition("=")[0] for piece in pieces]
            for index in range(1, len(pieces))[-_MAX_TOKENS:]:
                name, _, value = pieces[index].rpartition("=")
                # A lone word before the end, as in /products/7, is more likely a folder.
                is_word = value.isalpha() and not name and index < len(pieces) - 1
                template = "/".join([*shape[:index], f"{name}={{}}", *shape[index + 1 :]])
                for token in tokens_of(value):
                    by_template[template, is_word][token].append(address)
        templates: dict[str, dict[str, str]] = defaultdict(dict)
        for (template, is_word), tokens in by_template.items():
            # A token that several URLs of one template share tells none of them apart.
            own = {token: found[0] for token, found in tokens.items() if len(found) == 1}
            for token, address in own.items() if len(own) > is_word else ():
                if len(templates[token]) < _MAX_TOKENS:
                    templates[token][template] = address
        return dict(templates)

    def explain(
        self, fields: Mapping[Field, Collection[str]], names: Mapping[Field, str]
    ) -> Iterator[tuple[Field, dict[str, str]]]:
        """The fields that explain the URLs best, each with the address for each of its values."""
        matches: dict[tuple[Field, str], dict[str, str]] = defaultdict(dict)
        for field, values in fields.items():
            for value in values:
                for template, address in self.templates.get(value, {}).items():
                    matches[field, template][value] = address

        def merit(match: tuple[Field, str]) -> tuple[int, bool, float, int]:
            field, found = match[0], len(set(matches[match].values()))
            name = names[field]
            return found, bool(_ID_NAME.search(name)), found / len(fields[field]), -len(name)

        explained: set[str] = set()
        for match in sorted(matches, key=merit, reverse=True):
            count, is_id, share, _ = merit(match)
            convincing = count > 2 or share == 1 or (is_id and (count > 1 or share >= 0.5))
            new = {
                value: address
                for value, address in matches[match].items()
                if address not in explained and (len(value) >= _TELLING_LENGTH or convincing)
            }
            if new:
                explained.update(new.values())
                yield match[0], new


def may_be_url(value: str) -> bool:
    return ("/" in value or "?" in value or value.endswith(_PAGE_ENDINGS)) and value.count(" ") < 3


def tokens_of(text: str) -> list[str]:
    """``text``, and what may be an id inside it: "mug-17.html" gives "mug-17" and "17"."""
    if text.isdigit():
        return [text]
    tokens = [text, text.rpartition(".")[0], *_DIGITS.findall(text)[:_MAX_TOKENS]]
    return [token for token in dict.fromkeys(tokens) if token]


def _split(address: str) -> tuple[str, dict[str, str]]:
    path, _, query = address.partition("?")
    pairs = (pair.partition("=") for pair in query.replace("+", " ").split("&") if pair)
    return path.rstrip("/"), {name: value for name, _, value in pairs}


def _agree(one: dict[str, str], other: dict[str, str]) -> bool:
    return all(other.get(name, value) == value for name, value in one.items())
