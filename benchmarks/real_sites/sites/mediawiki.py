"""A MediaWiki on SQLite, with short URLs, categories and a sitemap."""

import secrets
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.real_sites import php
from benchmarks.real_sites.articles import SECTIONS, Action, Article, Articles, Edit
from benchmarks.real_sites.clock import Clock
from benchmarks.real_sites.install import debian
from benchmarks.real_sites.sites.base import HERE, Site

FILES = HERE / "mediawiki_files"
PACKAGES = ("mediawiki", "php-sqlite3", *php.PACKAGES)
EXTENSIONS = ("intl", "pdo", "pdo_sqlite", "xmlreader")
SKINS = ("vector", "timeless")
PAGES = 120

Change = dict[str, object]


class MediaWiki(Site):
    name = "mediawiki"
    spiders = {
        "mediawiki_crawl": "title",
        "mediawiki_sitemap": "title",
        "mediawiki_api": "id",
        "mediawiki_documents": "url,section",
    }

    def __init__(self, folder: Path, port: int, clock: Clock, seed: int) -> None:
        super().__init__(folder, port, clock, seed)
        packages = debian("mediawiki", *PACKAGES)
        self._root = packages.find("usr/share/mediawiki")
        self._php = php.Php(packages, EXTENSIONS, folder, clock)
        self._articles = Articles(PAGES, seed)
        self._environment = {
            "MW_INSTALL_PATH": str(self._root),
            "MW_CONFIG_FILE": str(FILES / "settings.php"),
            "SITE_DATA": str(self.data),
            "SITE_URL": self.url,
        }

    def build(self) -> None:
        self._install()
        articles = self._articles
        index = "\n".join(f"* [[:Category:{section}|{section}]]" for section in SECTIONS)
        frame = [
            _save("Template:Notice", articles.snippet),
            *(_save(f"Category:{section}", f"Tools of the {section}.") for section in SECTIONS),
            self._sidebar(),
        ]
        pages = [_save(article.title, _wikitext(article)) for article in articles.live]
        # One page every three days, until day 0.
        history = [
            change | {"age_days": 3 * age}
            for age, change in enumerate(reversed([*frame, *pages]), 1)
        ]
        self._apply([*reversed(history), _save("Main Page", index)])

    def serve(self) -> AbstractContextManager[int]:
        self._write_sitemap()
        return self._php.serve(self._root, FILES / "router.php", self._environment)

    def edit(self, day: int) -> list[str]:
        edits = self._articles.advance(day)
        self._apply([self._change(edit) for edit in edits if edit.action != Action.THEME])
        self._write_sitemap()
        return list(map(str, edits))

    def _install(self) -> None:
        """The installer refuses to run if settings exist. Those that it writes are not used."""
        (self.data / "cache").mkdir()
        arguments = [
            *(self._root / "maintenance/install.php", "--dbtype=sqlite", "--dbname=wiki"),
            *(f"--dbpath={self.data}", f"--confpath={self.folder}", f"--server={self.url}"),
            *(f"--pass={secrets.token_hex()}", "Field wiki", "Editor"),
        ]
        absent = {"MW_CONFIG_FILE": str(self.folder / "LocalSettings.php")}
        self._php.run(arguments, self._environment | absent)

    def _apply(self, changes: list[Change]) -> None:
        (self.data / "skin").write_text(SKINS[self._articles.has_second_theme])
        self._php.run([FILES / "edit.php"], self._environment, changes)
        self._php.run([self._root / "maintenance/runJobs.php"], self._environment)

    def _write_sitemap(self) -> None:
        folder = self.data / "sitemap"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        arguments = [
            *(self._root / "maintenance/generateSitemap.php", f"--fspath={folder}"),
            *("--urlpath=/sitemap/", "--identifier=wiki", "--compress=no", "--skip-redirects"),
        ]
        self._php.run(arguments, self._environment)

    def _change(self, edit: Edit) -> Change:
        """Put an edit in the terms of edit.php."""
        if edit.action == Action.SNIPPET:
            return _save("Template:Notice", self._articles.snippet)
        assert edit.article
        title = edit.article.title
        match edit.action:
            case Action.DELETE:
                return {"action": "delete", "title": title}
            case Action.RENAME:
                return {"action": "move", "title": edit.text, "to": title, "redirect": True}
            case Action.HIDE:
                draft = f"User:Editor/{title}"
                return {"action": "move", "title": title, "to": draft, "redirect": False}
            case Action.COMMENT:
                return _save(f"Talk:{title}", edit.text)
            case Action.MENU:
                return self._sidebar()
            case _:
                return _save(title, _wikitext(edit.article))

    def _sidebar(self) -> Change:
        entries = ["mainpage|mainpage-description", "recentchanges-url|recentchanges"]
        entries += [f"{title}|{title}" for title in self._articles.menu]
        lines = ["* navigation", *(f"** {entry}" for entry in entries), "* SEARCH", "* TOOLBOX"]
        return _save("MediaWiki:Sidebar", "\n".join(lines))


def _save(title: str, text: str) -> Change:
    return {"action": "save", "title": title, "text": text}


def _wikitext(article: Article) -> str:
    first, *others = article.paragraphs
    blocks = [first, "== In practice ==", *others, *(f"See [[{t}]]." for t in article.links)]
    if article.has_snippet:
        blocks.append("{{Notice}}")
    return "\n\n".join([*blocks, f"[[Category:{article.section}]]"])
