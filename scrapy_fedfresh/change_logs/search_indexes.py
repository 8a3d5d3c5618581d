"""The search indexes of static documentation, which hold the words of every page."""

import json
import re
from collections import defaultdict
from urllib.parse import urljoin

from scrapy.http import Response

from scrapy_fedfresh.change_logs import Texts

# Material's settings for its search, and the script that the other themes load for theirs.
_MATERIAL = re.compile(rb'<script id="__config"[^<>]*>[^<]*?"base": ?"([^"]*)"')
_MKDOCS_SEARCH = re.compile(rb'src="([^"<>]{0,2000}?)search/main\.js"')
_SPHINX_OPTIONS = re.compile(rb'src="([^"<>]{0,2000}?)_static/documentation_options\.js')
# Before version 5, Sphinx left the quotes off the keys that need none in JavaScript.
_STRING_OR_KEY = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(?<=[{,])(\w++)(?=:)')


class MkDocs:
    def find(self, response: Response) -> str | None:
        body = response.body
        if (found := _MATERIAL.search(body)) and b'data-md-component="search"' in body:
            return response.urljoin(f"{found[1].decode().rstrip('/')}/search/search_index.json")
        if found := _MKDOCS_SEARCH.search(body):
            return response.urljoin(f"{found[1].decode()}search/search_index.json")
        return None

    def read(self, response: Response) -> Texts:
        sections: defaultdict[str, list[str]] = defaultdict(list)
        for section in json.loads(response.body)["docs"]:
            path = section["location"].partition("#")[0]
            sections[path] += section["title"], section["text"], *section.get("tags", ())
        root = response.urljoin("..")
        return Texts(
            {url: "\n".join(texts) for path, texts in sections.items() for url in _urls(root, path)}
        )


class Sphinx:
    def find(self, response: Response) -> str | None:
        found = _SPHINX_OPTIONS.search(response.body)
        if found and b'<link rel="search"' in response.body:
            return response.urljoin(f"{found[1].decode()}searchindex.js")
        return None

    def read(self, response: Response) -> Texts:
        script = response.body.decode()
        text = script[script.index("(") + 1 : script.rindex(")")]
        if not text.startswith('{"'):
            text = _STRING_OR_KEY.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)
        index = json.loads(text)
        words = [[title] for title in index["titles"]]
        for word, pages in [*index["terms"].items(), *index["titleterms"].items()]:
            for page in pages if isinstance(pages, list) else [pages]:
                words[page].append(word)
        texts: dict[str, str] = {}
        for name, each in zip(index["docnames"], words, strict=True):
            # The index does not say whether the builder was html or dirhtml.
            paths = (
                [f"{name}.html"] if f"/{name}".endswith("/index") else [f"{name}.html", f"{name}/"]
            )
            urls = (url for path in paths for url in _urls(response.url, path))
            texts |= dict.fromkeys(urls, " ".join(sorted(each)))
        return Texts(texts)


def _urls(root: str, path: str) -> list[str]:
    """A folder and its index.html are one page, and sites link to either."""
    url = urljoin(root, f"./{path}")
    folder = url.removesuffix("index.html")
    return [folder, f"{folder}index.html"] if folder.endswith("/") else [url]
