"""The nginx before each site, whose log is where requests are counted."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.real_sites.clock import Clock, common_packages
from benchmarks.real_sites.processes import HOST, server

#: Stock's runs of one day share their pages, which saves the site much work. They are told by this
#: user agent, which holds the day. The add-on's requests never meet that cache.
STOCK_AGENT = "Scrapy (stock, day {day})"

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
# nginx clears its environment, where libfaketime looks for this each second.
env FAKETIME_TIMESTAMP_FILE;
events {{}}
http {{
    types {{ text/html html; text/xml xml; application/json json; text/css css; }}
    default_type application/octet-stream;
    log_format requests '$status $request_uri';
    access_log access.log requests;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    proxy_cache_path cache keys_zone=stock:4m;
    map $http_user_agent $zone {{ "~stock, day" stock; default off; }}
    server {{
        listen {host}:{port};
        proxy_set_header Host $http_host;
        proxy_buffers 64 16k;
        proxy_cache $zone;
        proxy_cache_key $http_user_agent$request_uri;
        proxy_cache_valid 200 1h;
        proxy_ignore_headers Cache-Control Expires Set-Cookie Vary;
        location / {{ {source} }}
    }}
}}
"""


class Hit(NamedTuple):
    status: int
    path: str


class Front:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._read_bytes = 0

    def take_hits(self) -> list[Hit]:
        """Return the requests that have come since the last call."""
        with self._log.open("rb") as log:
            log.seek(self._read_bytes)
            lines = log.read().decode().splitlines()
            self._read_bytes = log.tell()
        return [Hit(int(line[:3]), line[4:]) for line in lines]


@contextmanager
def serve(folder: Path, port: int, backend: int | Path, clock: Clock) -> Iterator[Front]:
    """Stand before the server on a port, or serve a folder of files."""
    if isinstance(backend, Path):
        source = f'root "{backend}";'
    else:
        source = f"proxy_pass http://{HOST}:{backend};"
    folder.mkdir()
    (folder / "nginx.conf").write_text(CONFIG.format(host=HOST, port=port, source=source))
    packages = common_packages()
    command = [packages.find("usr/sbin/nginx"), "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
    environment = packages.environment | clock.for_servers
    with server(command, environment, address=port, log=folder / "error.log"):
        yield Front(folder / "access.log")
