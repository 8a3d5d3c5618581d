"""Docs in MkDocs Material, which are built anew each day, so that every date and ETag moves."""

import json
import os
import shutil
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from benchmarks.real_sites.articles import SECTIONS, Action, Article, Articles
from benchmarks.real_sites.clock import Clock
from benchmarks.real_sites.install import virtual_environment
from benchmarks.real_sites.processes import run
from benchmarks.real_sites.prose import slug
from benchmarks.real_sites.sites.base import Site

REQUIREMENTS = ("mkdocs~=1.6.1", "mkdocs-material~=9.6", "mkdocs-redirects==1.2.2")
PAGES = 100
#: The site's address is in many files, and its port is not known until it is served.
PLACEHOLDER_URL = "http://site.invalid"


class MkDocs(Site):
    name = "mkdocs"
    spiders = {"mkdocs_crawl": "url", "mkdocs_sitemap": "url", "mkdocs_documents": "url,section"}

    def __init__(self, folder: Path, port: int, clock: Clock, seed: int) -> None:
        super().__init__(folder, port, clock, seed)
        self._python = virtual_environment("mkdocs", *REQUIREMENTS)
        self._articles = Articles(PAGES, seed)
        self._renamed: dict[str, Article] = {}
        self._output = self.data / "site"

    def build(self) -> None:
        self._publish(PLACEHOLDER_URL)

    def serve(self) -> AbstractContextManager[Path]:
        for path in [*self._output.rglob("*.html"), self._output / "sitemap.xml"]:
            path.write_text(path.read_text().replace(PLACEHOLDER_URL, self.url))
        self._stamp_files()
        return nullcontext(self._output)

    def edit(self, day: int) -> list[str]:
        # Static pages take no comments.
        edits = [edit for edit in self._articles.advance(day) if edit.action != Action.COMMENT]
        self._renamed |= {e.text: e.article for e in edits if e.action == Action.RENAME}
        self._publish(self.url)
        self._stamp_files()
        return list(map(str, edits))

    def _publish(self, url: str) -> None:
        docs = self.data / "docs"
        shutil.rmtree(docs, ignore_errors=True)
        for section in SECTIONS:
            (docs / slug(section)).mkdir(parents=True)
        (docs / "index.md").write_text("# Field manual\n\nHow the tools are kept and mended.\n")
        for article in self._articles.live:
            (docs / _source(article.section, article.title)).write_text(self._markdown(article))
        (self.data / "snippet.md").write_text(self._articles.snippet)
        config = self.data / "mkdocs.yml"
        config.write_text(json.dumps(self._config(url)))
        command = [self._python, "-m", "mkdocs", "build", "--quiet", "--config-file", config]
        run(command, self.clock.for_commands)
        # It would keep the placeholder, and no page or robots.txt names it.
        (self._output / "sitemap.xml.gz").unlink()

    def _stamp_files(self) -> None:
        """The kernel dates files by the true clock."""
        now = self.clock.now()
        for path in self._output.rglob("*"):
            os.utime(path, (now, now))

    def _config(self, url: str) -> dict[str, object]:
        articles = self._articles
        sections = [
            {section: [_source(section, a.title) for a in articles.in_section(section)]}
            for section in SECTIONS
        ]
        menu = [{title: f"/{path[:-3]}/"} for title in articles.menu if (path := self._find(title))]
        redirects = {
            _source(article.section, old_title): _source(article.section, article.title)
            for old_title, article in self._renamed.items()
            if article in articles.live
        }
        theme = {"name": "material", "font": False}
        if articles.has_second_theme:
            theme |= {"palette": {"scheme": "slate"}, "features": ["navigation.tabs"]}
        return {
            "site_name": "Field manual",
            "site_url": url,
            "theme": theme,
            "nav": ["index.md", *menu, *sections],
            "plugins": ["search", {"redirects": {"redirect_maps": redirects}}],
            "markdown_extensions": [{"pymdownx.snippets": {"base_path": [str(self.data)]}}],
        }

    def _markdown(self, article: Article) -> str:
        first, *others = article.paragraphs
        blocks = [f"# {article.title}", first, "## In practice", *others]
        if article.has_snippet:
            blocks.append('--8<-- "snippet.md"')
        for title in article.links:
            path = self._find(title)
            blocks.append(f"See [{title}](../{path})." if path else f"See {title}.")
        return "\n\n".join(blocks) + "\n"

    def _find(self, title: str) -> str | None:
        """Authors mend their links, since MkDocs warns of those that are broken."""
        for article in self._articles.live:
            if article.title == title or article is self._renamed.get(title):
                return _source(article.section, article.title)
        return None


def _source(section: str, title: str) -> str:
    return f"{slug(section)}/{slug(title)}.md"
