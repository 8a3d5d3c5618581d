"""Other ways to spare requests, each set up as its manual says."""

from dataclasses import dataclass

_CACHE = {
    "HTTPCACHE_ENABLED": True,
    # The default storage dates its entries by the kernel's clock, which the benchmark cannot move.
    "HTTPCACHE_STORAGE": "scrapy.extensions.httpcache.DbmCacheStorage",
}


@dataclass(frozen=True)
class Rival:
    settings: dict[str, object]
    #: If so, a run's items are written over the earlier ones by key. Otherwise they replace all.
    emits_delta: bool = False


RIVALS = {
    "deltafetch": Rival(
        {
            "SPIDER_MIDDLEWARES": {"benchmarks.real_sites.deltafetch.DeltaFetch": 100},
            "DELTAFETCH_ENABLED": True,
        },
        emits_delta=True,
    ),
    "rfc2616": Rival(_CACHE | {"HTTPCACHE_POLICY": "scrapy.extensions.httpcache.RFC2616Policy"}),
    # Half a day short of a week, so that each entry is fetched again on its seventh day.
    "weekly": Rival(_CACHE | {"HTTPCACHE_EXPIRATION_SECS": 13 * 43_200}),
}
