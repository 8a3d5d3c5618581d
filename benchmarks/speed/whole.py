"""Whole runs in which no page is due, so that every response comes from the store."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from tempfile import TemporaryDirectory

from speed.peers import against_stock, cpu_of, first_crawl
from speed.runs import fedfresh, judge, medians, run, show
from speed.web import path_of, serving

# It spares even the lists.
_NOTHING_DUE = {"MIN_INTERVAL": "1 day"}


def reuse(options):
    """CPU for a whole run with nothing due."""

    def again():
        return cpu_of(_reusing(settings, address, options.site), options.site)

    with serving(options.site) as address, TemporaryDirectory() as directory:
        settings = fedfresh(directory, **_NOTHING_DUE)
        first_crawl(settings, address, options.site)
        contenders = {"stock": partial(first_crawl, {}, address, options.site), "fedfresh": again}
        results = medians(contenders, options.repeats)
    show(f"CPU for a whole run of {options.site:,} pages with nothing due", results)
    return judge(0.85, against_stock(results))


def whole_memory(options):
    """Peak memory for each page of a whole run, against a site a fifth of the size."""

    def peaks(pages):
        # Pages are tiny, and link only to their children, so that a large site takes minutes.
        server = serving(pages, size_bytes=1, back_links=False)
        with server as address, TemporaryDirectory() as directory:
            settings = fedfresh(directory, **_NOTHING_DUE)
            first = run("shop", settings, start_urls=[address + path_of(0)])
            runs = {"first crawl": first, "nothing due": _reusing(settings, address, pages)}
        return {name: figures["final_peak_bytes"] for name, figures in runs.items()}

    # The smallest site has loaded the same libraries, and is taken off the other two.
    few, *sizes = (options.reached // share for share in (50, 5, 1))
    with ThreadPoolExecutor() as pool:
        base, *others = pool.map(peaks, [few, *sizes])
    results = {
        f"{pages:,} pages": {name: (found[name] - base[name]) / (pages - few) for name in base}
        for pages, found in zip(sizes, others, strict=True)
    }
    show(f"Peak bytes for each page beyond the first {few:,}", results)
    small, large = results.values()
    return judge(1.0, {name: large[name] / small[name] for name in base})


def _reusing(settings, address, pages):
    figures = run("shop", settings, start_urls=[address + path_of(0)])
    # The start page may be fetched all the same.
    if figures["fetches"] != pages or figures["reused"] < pages - 1:
        raise SystemExit(f"{figures['reused']} of {pages} pages were reused.")
    return figures
