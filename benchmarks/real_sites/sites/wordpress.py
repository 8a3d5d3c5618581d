"""A WordPress blog on MariaDB, which starts with a classic theme and moves to a block theme."""

import getpass
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.real_sites import php
from benchmarks.real_sites.articles import SECTIONS, Action, Article, Articles, Edit
from benchmarks.real_sites.clock import Clock
from benchmarks.real_sites.install import debian
from benchmarks.real_sites.processes import server
from benchmarks.real_sites.prose import slug
from benchmarks.real_sites.sites.base import HERE, Site

FILES = HERE / "wordpress_files"
THEMES = ("twentytwentyone", "twentytwentytwo")
PACKAGES = (
    *("wordpress", *(f"wordpress-theme-{theme}" for theme in THEMES)),
    *("php-mysql", "mariadb-server-core", *php.PACKAGES),
)
POSTS = 100
#: The id that edit.php gives the reusable block.
SNIPPET_ID = 1000


class WordPress(Site):
    name = "wordpress"
    spiders = {
        "wordpress_crawl": "url",
        "wordpress_sitemap": "url",
        "wordpress_api": "id",
        "wordpress_documents": "url,section",
    }

    def __init__(self, folder: Path, port: int, clock: Clock, seed: int) -> None:
        super().__init__(folder, port, clock, seed)
        self._packages = debian("wordpress", *PACKAGES)
        self._root = self._packages.find("usr/share/wordpress")
        self._php = php.Php(self._packages, ["mysqlnd", "mysqli"], folder, clock)
        self._articles = Articles(POSTS, seed)
        self._environment = {"SITE_ROOT": str(self._root), "SITE_URL": self.url}

    def build(self) -> None:
        articles = self._articles
        # One post every three days, until day 0.
        posts = [
            self._change(Edit(Action.CREATE, article)) | {"age_days": 3 * (POSTS - position)}
            for position, article in enumerate(articles.live)
        ]
        start = {"action": "start", "sections": SECTIONS, "snippet_id": SNIPPET_ID}
        snippet, theme = (self._change(Edit(action)) for action in (Action.SNIPPET, Action.THEME))
        menu = self._change(Edit(Action.MENU, articles.live[0]))
        (self.data / "mariadb").mkdir()
        with self._database():
            self._php.run([FILES / "install.php"], self._environment)
            self._apply([start, snippet, theme, *posts, menu])

    @contextmanager
    def serve(self) -> Iterator[int]:
        with self._database():
            self._apply([{"action": "move"}])
            with self._php.serve(self._root, FILES / "router.php", self._environment) as port:
                yield port

    def edit(self, day: int) -> list[str]:
        edits = self._articles.advance(day)
        self._apply(list(map(self._change, edits)))
        return list(map(str, edits))

    def _apply(self, changes: list[dict[str, object]]) -> None:
        self._php.run([FILES / "edit.php"], self._environment, changes)

    def _change(self, edit: Edit) -> dict[str, object]:
        """Put an edit in the terms of edit.php."""
        change: dict[str, object] = {"action": edit.action, "text": edit.text}
        if article := edit.article:
            change |= {"title": article.title, "section": article.section}
            change["content"] = _content(article)
        elif edit.action == Action.SNIPPET:
            change |= {"id": SNIPPET_ID, "content": _paragraph(self._articles.snippet)}
        elif edit.action == Action.THEME:
            change["theme"] = THEMES[self._articles.has_second_theme]
        return change

    @contextmanager
    def _database(self) -> Iterator[None]:
        # The socket has a private folder, since it asks for no password and its path must be short.
        with TemporaryDirectory() as private:
            socket = Path(private) / "socket"
            self._environment["SITE_SOCKET"] = str(socket)
            command = [
                *(self._packages.find("usr/sbin/mariadbd"), "--no-defaults"),
                *("--skip-networking", "--skip-grant-tables", f"--socket={socket}"),
                *(f"--user={getpass.getuser()}", f"--datadir={self.data / 'mariadb'}"),
                *("--innodb-log-file-size=4M", "--innodb-flush-log-at-trx-commit=0"),
                "--query-cache-type=ON",
            ]
            log = self.folder / "mariadb.log"
            with server(command, self._packages.environment, address=socket, log=log):
                yield


def _content(article: Article) -> str:
    links = [f'See <a href="/{slug(title)}/">{title}</a>.' for title in article.links]
    blocks = list(map(_paragraph, [*article.paragraphs, *links]))
    if article.has_snippet:
        blocks.append(f"<!-- wp:block {json.dumps({'ref': SNIPPET_ID})} /-->")
    return "\n\n".join(blocks)


def _paragraph(html: str) -> str:
    return f"<!-- wp:paragraph -->\n<p>{html}</p>\n<!-- /wp:paragraph -->"
