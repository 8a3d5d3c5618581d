"""What the add-on is told for a spider besides its key, and what it should achieve."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    #: The most requests that the add-on should make, as a share of stock's.
    target: float | None = None
    #: Fields that may lag, with their greatest age. A row is not wrong for these alone.
    slow_fields: dict[str, str] = field(default_factory=dict)
    #: Another spider that makes the same requests and items, so that one stock run serves both.
    same_as: str | None = None


CASES = {
    "mkdocs_crawl": Case(0.12),
    "mkdocs_sitemap": Case(0.12),
    "mkdocs_documents": Case(0.12),
    "wordpress_crawl": Case(0.45),
    "wordpress_sitemap": Case(0.15),
    "wordpress_api": Case(1.05),
    "wordpress_documents": Case(0.45),
    "mediawiki_crawl": Case(0.13),
    "mediawiki_sitemap": Case(0.10),
    "mediawiki_api": Case(1.05),
    "mediawiki_documents": Case(0.13),
    "oscar_prices": Case(0.48),
    "oscar_slow_fields": Case(0.55, {"stock": "14d", "description": "14d"}, "oscar_details"),
}


def case_of(spider: str) -> Case:
    return CASES.get(spider, Case())
