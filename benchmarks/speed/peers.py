"""Small crawls, beside the other schedulers."""

from functools import partial
from tempfile import TemporaryDirectory

from speed.runs import fedfresh, judge, medians, run, show
from speed.web import path_of, serving


def first_crawl(settings, address, pages):
    start_urls = [address + path_of(0)]
    figures = run("shop", settings, start_urls=start_urls, fetches=0)
    if figures["fetches"] != pages:
        raise SystemExit(f"{figures['fetches']} of {pages} pages were fetched with {settings}.")
    return cpu_of(figures, pages)


def cpu_of(figures, pages):
    return {
        "ms a page": 1e3 * (figures["cpu_s"] - figures["opened_cpu_s"]) / pages,
        "start-up s": figures["opened_cpu_s"],
        "whole s": figures["cpu_s"],
    }


def afresh(measure, settings_in):
    with TemporaryDirectory() as directory:
        return measure(settings_in(directory))


def crawl(options):
    """CPU for a first crawl with the SQLite store."""
    with serving(options.site) as address:
        measure = partial(afresh, partial(first_crawl, address=address, pages=options.site))
        results = medians(
            {"stock": partial(measure, _stock), "fedfresh": partial(measure, fedfresh)},
            options.repeats,
        )
    show(f"CPU for a first crawl of {options.site:,} pages", results)
    return judge(1.0, against_stock(results))


def revisit(options):
    """CPU for a run that revisits every page of an unchanged site with ETags."""

    def again(settings):
        first_crawl(settings, address, options.site)
        figures = run("shop", settings, days_ahead=2, start_urls=[address + path_of(0)], fetches=0)
        if figures["not_modified"] != options.site:
            raise SystemExit(f"{figures['not_modified']} of {options.site} pages gave a 304.")
        return cpu_of(figures, options.site)

    with serving(options.site, etags=True) as address:
        contenders = {
            "stock": partial(first_crawl, {}, address, options.site),
            "fedfresh": partial(afresh, again, partial(fedfresh, MAX_INTERVAL="1 day")),
        }
        results = medians(contenders, options.repeats)
    show(f"CPU for a later run on {options.site:,} unchanged pages", results)
    return judge(0.5, against_stock(results))


def queue(options):
    """CPU to enqueue and dequeue a request."""

    def measure(hosts, settings):
        figures = run("queue", settings, requests=options.requests, hosts=hosts)
        return {"µs": 1e6 * figures["queue_cpu_s"] / options.requests}

    verdicts = []
    for hosts, peer, most in ((100, "JOBDIR", 1.0), (2000, "stock", 0.5)):
        settings = {peer: _jobdir if peer == "JOBDIR" else _stock, "fedfresh": fedfresh}
        contenders = {k: partial(afresh, partial(measure, hosts), v) for k, v in settings.items()}
        results = medians(contenders, options.repeats)
        show(f"Enqueue and dequeue, {options.requests:,} requests on {hosts:,} hosts", results)
        ratio = results["fedfresh"]["µs"] / results[peer]["µs"]
        verdicts.append(judge(most, {f"against {peer}": ratio}))
    return all(verdicts)


def against_stock(results):
    return {"against stock": results["fedfresh"]["whole s"] / results["stock"]["whole s"]}


def _stock(directory):
    return {}


def _jobdir(directory):
    return {"JOBDIR": directory}
