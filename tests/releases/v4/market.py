"""A site whose lists show prices, with a sitemap and a feed. The writer and the tests serve it."""

from tests.releases.release import SHOP, page, product

HOOK = "http://hooks.test/items"
LISTS = {
    "/lamps": [f"/lamp{number}" for number in range(8)],
    "/chairs": [f"/chair{number}" for number in range(8)] + ["/chair0-copy"],
    "/partners": [f"http://partner{number}.test/stool" for number in range(3)],
}
FIRST_PRICES = {path: 10 for paths in LISTS.values() for path in paths}


def url_of(path):
    return SHOP + path if path.startswith("/") else path


def name_of(path):
    """A copy has the very bytes of its original."""
    return path.rpartition("/")[2].removesuffix("-copy")


def item(path, price):
    return {"url": url_of(path), "name": name_of(path), "price": str(price)}


def serve_market(serve, prices, unlisted=()):
    """Call ``serve(url, body, **reply)`` for each page. The *unlisted* answer but have no link."""
    listed = [path for path in prices if path not in unlisted]
    for path, price in prices.items():
        serve(url_of(path), product(name_of(path), price), etag=True)
    for list_path, paths in LISTS.items():
        cards = "".join(
            f'<li class="card"><a href="{path}">{name_of(path)}</a><b>£{prices[path]}</b></li>'
            for path in paths
            if path in listed
        )
        serve(SHOP + list_path, page(f"<ul>{cards}</ul>"), etag=True)
    head = '<head><link rel="alternate" type="application/atom+xml" href="/feed.xml"></head>'
    menu = "".join(f'<a class="list" href="{path}">{path}</a>' for path in LISTS)
    serve(f"{SHOP}/", f"<html>{head}<body>{menu}</body></html>", etag=True)
    serve(f"{SHOP}/robots.txt", f"Sitemap: {SHOP}/sitemap.xml\n", content_type="text/plain")

    # A page's date moves when its price does.
    dates = {SHOP + x: f"2024-01-01T00:{prices[x]:02}:00Z" for x in listed if x.startswith("/")}
    lamps = "".join(
        f"<url><loc>{url}</loc><lastmod>{at}</lastmod></url>"
        for url, at in dates.items()
        if "lamp" in url
    )
    chairs = "".join(
        f'<entry><link href="{url}"/><updated>{at}</updated></entry>'
        for url, at in dates.items()
        if "chair" in url
    )
    serve(f"{SHOP}/sitemap.xml", f"<urlset>{lamps}</urlset>", content_type="text/xml", etag=True)
    feed = f'<feed xmlns="http://www.w3.org/2005/Atom">{chairs}</feed>'
    serve(f"{SHOP}/feed.xml", feed, content_type="application/atom+xml", etag=True)
    serve(HOOK, "")


# How the market stood when each kind of state was frozen.
DEARER = ["/lamp0", "/chair0", "/chair0-copy"]
PRICES = FIRST_PRICES | dict.fromkeys(DEARER, 12) | {"/lamp1": 13, "/lamp2": 14}
del PRICES["/lamp7"]
UNLINKED = ["/lamp5", "/lamp6", "/chair7"]
