"""Runs commands and servers, each for a bounded time."""

import os
import shlex
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Command = Sequence[str | Path]
Environment = Mapping[str, str]

HOST = "127.0.0.1"
COMMAND_TIMEOUT_S = 900
SERVER_TIMEOUT_S = 60
#: The sites' own Pythons must not import from the caller's path, and no crawl should have to
#: compile the add-on again.
NOT_INHERITED = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")


class BenchmarkError(Exception):
    """The benchmark itself cannot go on, whatever the add-on does."""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def run(command: Command, environment: Environment | None = None, *, stdin: str = "") -> None:
    """Run a command that must succeed."""
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with _started(command, environment or {}, **streams) as process:
        try:
            output, _ = process.communicate(stdin.encode(), COMMAND_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            output = b"It took too long."
    if process.returncode:
        tail = output.decode(errors="replace")[-3000:]
        raise BenchmarkError(f"{shlex.join(map(str, command))} failed:\n{tail}")


def run_logged(command: Command, environment: Environment, *, folder: Path, log: Path) -> int:
    """Return the command's exit status. One that takes too long is stopped, and gives -15."""
    with log.open("ab") as out, _started(command, environment, stdout=out, cwd=folder) as process:
        try:
            return process.wait(COMMAND_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            return -signal.SIGTERM


@contextmanager
def server(
    command: Command, environment: Environment, *, address: int | Path, log: Path
) -> Iterator[None]:
    """Run a server that listens on a loopback port or a Unix socket."""
    with log.open("ab") as out, _started(command, environment, stdout=out) as process:
        deadline = time.monotonic() + SERVER_TIMEOUT_S
        while not _is_listening(address):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"{command[0]} did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.05)
        yield


@contextmanager
def _started(
    command: Command, environment: Environment, *, stdin: int = subprocess.DEVNULL, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(
        command, env=_inherit(environment), stdin=stdin, stderr=subprocess.STDOUT, **options
    )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(SERVER_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        # libfaketime makes these for each process, and leaves them after PHP or a signal.
        for name in ("faketime_shm", "sem.faketime_sem"):
            Path(f"/dev/shm/{name}_{process.pid}").unlink(missing_ok=True)


def _inherit(environment: Environment) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
    return {**inherited, **environment}


def _is_listening(address: int | Path) -> bool:
    is_port = isinstance(address, int)
    with socket.socket(socket.AF_INET if is_port else socket.AF_UNIX) as probe:
        return probe.connect_ex((HOST, address) if is_port else str(address)) == 0
