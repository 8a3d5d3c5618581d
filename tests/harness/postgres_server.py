"""A real PostgreSQL on a free loopback port."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg

HOST = "127.0.0.1"
PASSWORD = "s3same-0pen"
TIMEOUT_S = 30


class PostgresServer:
    """Runs inside ``with``. It refuses to run as root, so root has it run as nobody."""

    def __init__(self):
        self._numbers = count()
        self._process = None
        self._account = {}
        with socket.create_server((HOST, 0)) as listener:
            self.port = listener.getsockname()[1]
        self.url = f"postgresql://shop:{PASSWORD}@{HOST}:{self.port}/postgres"

    def __enter__(self):
        # Nobody could reach it under pytest's private folders.
        self._path = Path(tempfile.mkdtemp(prefix="postgres-"))
        (self._path / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self._path, self._path / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        options = "-D data -U shop -A password --pwfile password -E UTF8 --no-locale --no-sync"
        assert self._launch("initdb", *options.split()).wait(TIMEOUT_S) == 0, self._log()
        return self.start()

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._path)

    def new_database(self):
        """Return the URL of an empty schema, which is much quicker to make than a database."""
        name = f"shop{next(self._numbers)}"
        with psycopg.connect(self.url) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url}?options=-csearch_path%3D{name}"

    @contextmanager
    def pooled(self):
        """Give the URL of a new schema behind PgBouncer, whose clients all share one session."""
        program = shutil.which("pgbouncer")
        assert program, "There is no pgbouncer on PATH. Install it, or run scripts/test."
        schema = self.new_database().rpartition("%3D")[2]
        with socket.create_server((HOST, 0)) as listener:
            port = listener.getsockname()[1]
        (self._path / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host={HOST} port={self.port} user=shop password={PASSWORD}"
            f" connect_query='SET search_path = {schema}'\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        url, deadline_s = f"postgresql://shop@{HOST}:{port}/postgres", time.monotonic() + TIMEOUT_S
        with self._launch(program, "pgbouncer.ini") as process:
            try:
                while not self._answers(url):
                    assert process.poll() is None, self._log()
                    assert time.monotonic() < deadline_s, self._log()
                    time.sleep(0.02)
                yield url
            finally:
                process.kill()

    def start(self):
        """Start on the same port as before, and wait until the server answers."""
        options = ["-D", "data", "-h", HOST, "-p", str(self.port), "-k", "", "-F"]
        self._process = self._launch("postgres", *options)
        deadline_s = time.monotonic() + TIMEOUT_S
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline_s:
                self.stop()
                raise AssertionError(f"PostgreSQL did not start. Its log:\n{self._log()}")
            time.sleep(0.02)
        return self

    def stop(self):
        """Shut down without waiting for the clients."""
        self._process.send_signal(signal.SIGINT)
        self._process.wait(TIMEOUT_S)

    def _launch(self, program, *arguments):
        with (self._path / "log").open("ab") as log:
            command = [_programs() / program, *arguments]
            return subprocess.Popen(
                command, cwd=self._path, stdout=log, stderr=log, **self._account
            )

    def _log(self):
        return (self._path / "log").read_text()

    def _answers(self, url=None):
        try:
            psycopg.connect(url or self.url).close()
        except psycopg.OperationalError:
            return False
        return True


def _programs():
    # Debian keeps them off PATH.
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    assert found, "There is no initdb on PATH. Install PostgreSQL, or run scripts/test."
    return Path(found).parent
