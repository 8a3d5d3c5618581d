"""How much of real sites' text DocumentSpider keeps, and how few sections an edit changes.

It needs what scripts/real-sites needs, and shares its cache.
"""

import argparse
import re
import signal
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.real_sites import front
from benchmarks.real_sites.articles import Articles
from benchmarks.real_sites.clock import CRAWL_HOUR, EDIT_HOUR, Clock
from benchmarks.real_sites.crawls import Project
from benchmarks.real_sites.processes import free_port
from benchmarks.real_sites.rows import Row
from benchmarks.real_sites.sites import SITES

#: The headings that each site's articles have besides their titles.
HEADINGS = {"mkdocs": ["In practice"], "wordpress": [], "mediawiki": ["In practice"]}
#: The days of the benchmark's calendar that bring these. Each also rewrites two paragraphs.
NEW_MENU, NEW_THEME = 6, 8


@dataclass(frozen=True)
class Day:
    #: What each article's author wrote, by title.
    sources: dict[str, str]
    #: Each page's items by their key, under its title.
    pages: dict[str, dict[tuple, Row]]


def sources_of(articles: Articles, headings: list[str]) -> dict[str, str]:
    sources = {}
    for article in articles.live:
        links = [f"See {title}." for title in article.links]
        snippet = [articles.snippet] if article.has_snippet else []
        parts = [article.title, *headings, *article.paragraphs, *links, *snippet]
        sources[article.title] = " ".join(parts)
    return sources


def crawl_days(name: str, folder: Path) -> Iterator[Day]:
    clock, port = Clock(folder), free_port()
    site = SITES[name](folder, port, clock, 0)
    site.restore()
    with site.serve() as backend, front.serve(folder / "nginx", port, backend, clock) as nginx:
        project = Project(f"{name}_documents", site, nginx, Path(sys.executable))
        for day in (0, NEW_MENU, NEW_THEME):
            if day:
                clock.set(day, EDIT_HOUR)
                site.edit(day)
            clock.set(day, CRAWL_HOUR)
            clock.wait_for_servers()
            pages = defaultdict(dict)
            for row in project.crawl_stock(day).rows:
                pages[row["title"]][row["url"], row["section"]] = row
            yield Day(sources_of(site._articles, HEADINGS[name]), dict(pages))


def words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text.lower()))


def kept_and_boilerplate(day: Day) -> str:
    """Every word of a page that is no article counts as boilerplate."""
    found = {
        title: words(" ".join(row["text"] for row in rows.values()))
        for title, rows in day.pages.items()
    }
    wanted = {title: words(source) for title, source in day.sources.items()}
    kept = sum((wanted[title] & found.get(title, Counter())).total() for title in wanted)
    wanted_total, found_total = (sum(map(Counter.total, x.values())) for x in (wanted, found))
    return f"{kept / wanted_total:.1%} kept, {1 - kept / found_total:.1%} boilerplate"


def changed_sections(before: Day, after: Day, title: str) -> int:
    old, new = before.pages.get(title, {}), after.pages.get(title, {})
    return sum(old.get(key) != new.get(key) for key in old | new)


def changes(before: Day, after: Day) -> str:
    """The article that is hidden on the menu's day is left out."""
    edited = [x for x in after.sources if before.sources[x] != after.sources[x]]
    hidden = before.sources.keys() - after.sources.keys()
    others = (before.pages | after.pages).keys() - {*edited, *hidden}
    changed = sum(changed_sections(before, after, title) for title in others)
    total = sum(len(before.pages.get(title, ())) for title in others)
    per_edit = " and ".join(str(changed_sections(before, after, title)) for title in edited)
    return f"{changed} of {total} sections changed; {per_edit} by the rewritten paragraphs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", nargs="+", choices=HEADINGS, default=list(HEADINGS))
    # By default this signal would end this process alone, and leave its servers running.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for name in parser.parse_args().sites:
        with TemporaryDirectory("-documents") as folder:
            first, menu, theme = crawl_days(name, Path(folder))
        print(name)
        print(f"  First theme:  {kept_and_boilerplate(first)}")
        print(f"  Second theme: {kept_and_boilerplate(theme)}")
        print(f"  New menu:     {changes(first, menu)}")
        print(f"  New theme:    {changes(menu, theme)}", flush=True)


if __name__ == "__main__":
    main()
