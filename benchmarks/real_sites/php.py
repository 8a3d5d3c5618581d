"""Debian's PHP, with no way to reach the network."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.real_sites.clock import Clock
from benchmarks.real_sites.install import Packages
from benchmarks.real_sites.processes import HOST, Environment, free_port, run, server

#: The last two keep apt from fetching Apache, where a package asks for a web server with PHP.
PACKAGES = ("php-cli", "php-mbstring", "php-xml", "php-cgi", "nginx")
#: Those of curl and sockets are not loaded at all.
EXTENSIONS = ("ctype", "dom", "fileinfo", "iconv", "mbstring", "simplexml", "tokenizer", "xml")
NETWORK_FUNCTIONS = (
    *("fsockopen", "pfsockopen", "stream_socket_client", "mail", "mb_send_mail"),
    *("checkdnsrr", "dns_check_record", "dns_get_mx", "dns_get_record", "getmxrr"),
    *("gethostbyaddr", "gethostbyname", "gethostbynamel"),
)


class Php:
    def __init__(
        self, packages: Packages, extensions: Sequence[str], folder: Path, clock: Clock
    ) -> None:
        self._packages, self._folder, self._clock = packages, folder, clock

        def library(name: str) -> Path:
            return packages.find(f"usr/lib/php/*/{name}.so")

        settings = [
            f'zend_extension = "{library("opcache")}"',
            *(f'extension = "{library(name)}"' for name in (*EXTENSIONS, *extensions)),
            "allow_url_fopen = 0",
            f"disable_functions = {','.join(NETWORK_FUNCTIONS)}",
            "display_errors = 0",
            "log_errors = 1",
            "memory_limit = 512M",
            "opcache.validate_timestamps = 0",
        ]
        ini = folder / "php.ini"
        ini.write_text("\n".join(settings) + "\n")
        self._command = [packages.find("usr/bin/php[0-9].[0-9]"), "-n", "-c", ini]

    def run(
        self, arguments: Sequence[str | Path], environment: Environment, data: object = None
    ) -> None:
        """Run a script, which finds the data as JSON on its standard input."""
        environment = {**environment, **self._packages.environment, **self._clock.for_commands}
        run([*self._command, *arguments], environment, stdin=json.dumps(data))

    @contextmanager
    def serve(self, root: Path, router: Path, environment: Environment) -> Iterator[int]:
        port = free_port()
        command = [*self._command, "-S", f"{HOST}:{port}", "-t", root, router]
        environment = {**environment, **self._packages.environment, **self._clock.for_servers}
        with server(command, environment, address=port, log=self._folder / "php.log"):
            yield port
