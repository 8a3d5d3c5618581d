"""A module for each site. Its `_files` folder holds what runs inside the software."""

from benchmarks.real_sites.sites.base import Site
from benchmarks.real_sites.sites.dokuwiki import DokuWiki
from benchmarks.real_sites.sites.machina import Machina
from benchmarks.real_sites.sites.mediawiki import MediaWiki
from benchmarks.real_sites.sites.mkdocs import MkDocs
from benchmarks.real_sites.sites.oscar import Oscar
from benchmarks.real_sites.sites.wordpress import WordPress

SITES: dict[str, type[Site]] = {
    site.name: site for site in (MkDocs, WordPress, MediaWiki, Oscar, DokuWiki, Machina)
}
