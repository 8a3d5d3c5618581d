"""A DokuWiki as it comes: its URLs are queries, and a deleted page answers 200."""

import re
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.real_sites import php
from benchmarks.real_sites.articles import SECTIONS, Action, Article, Articles
from benchmarks.real_sites.clock import Clock
from benchmarks.real_sites.install import Packages, cached, debian
from benchmarks.real_sites.sites.base import HERE, Site

FILES = HERE / "dokuwiki_files"
FOLDERS = (
    *("attic", "cache", "index", "locks", "log", "media"),
    *("media_attic", "media_meta", "meta", "pages", "tmp"),
)
TAGLINES = ("How the tools are kept", "How the tools are kept and mended")
PAGES = 100
#: Where Debian's build looks for its libraries.
LIBRARY = re.compile(r"/(usr/share/php(?:/\w+|-geshi))")


class DokuWiki(Site):
    name = "dokuwiki"
    spiders = {"dokuwiki_crawl": "id", "dokuwiki_sitemap": "id"}

    def __init__(self, folder: Path, port: int, clock: Clock, seed: int) -> None:
        super().__init__(folder, port, clock, seed)
        packages = debian("dokuwiki", "dokuwiki", *php.PACKAGES)
        self._root = _relocated(packages)
        self._php = php.Php(packages, [], folder, clock)
        self._articles = Articles(PAGES, seed)
        #: What stands at each renamed page's old id, since DokuWiki has no redirects.
        self._signposts: dict[str, str] = {}
        #: The section of each title that a page has had.
        self._sections: dict[str, str] = {}
        self._environment = {
            "SITE_ROOT": str(self._root),
            "SITE_SETTINGS": str(FILES / "settings.php"),
            "SITE_DATA": str(self.data),
            "SITE_URL": self.url,
        }

    def build(self) -> None:
        for name in FOLDERS:
            (self.data / name).mkdir()
        # One page every three days, until day 0.
        self._save(self._pages(), interval_days=3)

    def serve(self) -> AbstractContextManager[int]:
        self._save({})  # the sitemap holds the port
        return self._php.serve(self._root, FILES / "router.php", self._environment)

    def edit(self, day: int) -> list[str]:
        known = self._pages()
        edits = [edit for edit in self._articles.advance(day) if edit.action != Action.COMMENT]
        for action, article, old_title in edits:
            if action == Action.RENAME:
                signpost = f"====== {old_title} ======\n\nThis is now {_link(article)}."
                self._signposts[_id(article.section, old_title)] = signpost
        # To save a page without text is to delete it.
        pages = dict.fromkeys(known, "") | self._pages()
        self._save({id_: text for id_, text in pages.items() if text != known.get(id_)})
        return list(map(str, edits))

    def _save(self, pages: dict[str, str], interval_days: int = 0) -> None:
        (self.data / "tagline").write_text(TAGLINES[self._articles.has_second_theme])
        changes = [
            {"id": id_, "text": text, "age_days": interval_days * (len(pages) - position)}
            for position, (id_, text) in enumerate(pages.items())
        ]
        self._php.run([FILES / "edit.php"], self._environment, changes)

    def _pages(self) -> dict[str, str]:
        """Return each page's text. Editors keep the sections' lists."""
        articles = self._articles
        self._sections |= {each.title: each.section for each in articles.live}
        pages = {_id(each.section, each.title): self._text(each) for each in articles.live}
        for section in SECTIONS:
            entries = _bullets(list(map(_link, articles.in_section(section))))
            pages[_id(section, "start")] = f"====== {section} ======\n\n{entries}"
        sections = [f"[[:{_id(section, 'start')}|{section}]]" for section in SECTIONS]
        pages["start"] = f"====== Field notes ======\n\n{_bullets(sections)}"
        pages["sidebar"] = _bullets([*sections, *self._links(articles.menu)])
        return pages | self._signposts

    def _text(self, article: Article) -> str:
        first, *others = article.paragraphs
        blocks = [f"====== {article.title} ======", first, "===== In practice =====", *others]
        blocks += [f"See {link}." for link in self._links(article.links)]
        if article.has_snippet:
            # Pages cannot include one another, so a new snippet is an edit to each.
            blocks.append(self._articles.snippet)
        return "\n\n".join(blocks)

    def _links(self, titles: list[str]) -> list[str]:
        """A link to a page that was deleted or renamed stays as it was written."""
        return [f"[[:{_id(self._sections[title], title)}|{title}]]" for title in titles]


def _id(section: str, title: str) -> str:
    return f"{section}:{title}".lower().replace(" ", "_")


def _link(article: Article) -> str:
    return f"[[:{_id(article.section, article.title)}|{article.title}]]"


def _bullets(entries: list[str]) -> str:
    return "\n".join(f"  * {entry}" for entry in entries)


def _relocated(packages: Packages) -> Path:
    """Return a copy that runs from any folder. Debian's reads /etc and /usr."""

    def build(folder: Path) -> None:
        root = folder / "root"
        absent = shutil.ignore_patterns(".htaccess", "preload.php", "*.auth.php")
        shutil.copytree(packages.find("usr/share/dokuwiki"), root, ignore=absent)
        shutil.copytree(packages.find("etc/dokuwiki"), root / "conf", ignore=absent)
        (root / "conf/local.php").write_text("<?php require getenv('SITE_SETTINGS');\n")
        for path in [*root.glob("inc/*.php"), *root.glob("vendor/composer/*.php")]:
            path.write_text(LIBRARY.sub(lambda m: str(packages.find(m[1])), path.read_text()))

    return cached("dokuwiki-copy", [str(packages.root), Path(__file__).read_text()], build) / "root"
