"""A real MariaDB on a free loopback port, or a MySQL if only that is on PATH."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from itertools import count
from pathlib import Path

import pymysql

HOST = "127.0.0.1"
TIMEOUT_S = 60


class MariadbServer:
    """Runs inside ``with``. Its defaults are the awkward ones: Latin-1, and blind to case."""

    def __init__(self):
        self._numbers = count()
        with socket.create_server((HOST, 0)) as listener:
            self.port = listener.getsockname()[1]

    def __enter__(self):
        program = shutil.which("mariadbd") or shutil.which("mysqld")
        assert program, "There is no mariadbd on PATH. Install MariaDB, or run scripts/test."
        self._path = Path(tempfile.mkdtemp(prefix="mariadb-"))  # a socket's path must be short
        (self._path / "data").mkdir()
        command = [program, "--no-defaults", f"--datadir={self._path / 'data'}"]
        command += ["--user=root"] * (os.geteuid() == 0)
        command += ["--innodb-flush-log-at-trx-commit=0", "--skip-innodb-doublewrite"]
        with (self._path / "log").open("ab") as log:
            if b"MariaDB" in subprocess.check_output([program, "--version"]):
                command += ["--skip-grant-tables", "--innodb-log-file-size=8M", "--debug-no-sync"]
            else:
                initialize = [*command, "--initialize-insecure"]
                subprocess.run(initialize, stdout=log, stderr=log, check=True)
                command += ["--mysqlx=OFF", "--skip-log-bin"]
            command += [f"--bind-address={HOST}", f"--port={self.port}"]
            command += [f"--socket={self._path / 'socket'}", "--character-set-server=latin1"]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        deadline_s = time.monotonic() + TIMEOUT_S
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline_s:
                log = (self._path / "log").read_text()
                self.__exit__()
                raise AssertionError(f"MariaDB did not start. Its log:\n{log}")
            time.sleep(0.05)
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait(TIMEOUT_S)
        shutil.rmtree(self._path)

    def new_database(self):
        name = f"shop{next(self._numbers)}"
        with self._connect() as connection:
            connection.query(f"CREATE DATABASE {name}")
        return f"mysql://root@{HOST}:{self.port}/{name}"

    def _connect(self):
        return pymysql.connect(host=HOST, port=self.port, user="root")

    def _answers(self):
        try:
            self._connect().close()
        except pymysql.OperationalError:
            return False
        return True
