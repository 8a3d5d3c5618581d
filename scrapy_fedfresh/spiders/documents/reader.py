"""Reads documents in a child process, since only a process can be stopped whatever it is doing."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from msgspec import msgpack

from scrapy_fedfresh.spiders.documents.document import Document, Job


class ReadingStoppedError(Exception):
    """The reader ran out of time or memory, or was killed. Another try may succeed."""


class Reader:
    """Takes one job at a time. Its process starts with the first job, and again if it has died."""

    def __init__(self) -> None:
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def read(self, job: Job) -> Document:
        process, connection = self._child = self._child or _start()
        with suppress(EOFError, OSError):
            connection.send_bytes(msgpack.encode(job))
            return msgpack.decode(connection.recv_bytes(), type=Document)
        status = process.wait()
        self.close()
        if status == -signal.SIGPROF:
            cause = f"it took over {job.max_cpu_s:g} s of CPU time"
        else:
            cause = f"its reader ran out of memory or was killed (exit status {status})"
        raise ReadingStoppedError(f"{job.url} was not read: {cause}")

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            process, connection = child
            process.kill()
            process.wait()
            connection.close()


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    # multiprocessing would fork a process that has threads, or else run the user's script again.
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(  # noqa: S603 (the command is fixed)
            [sys.executable, "-P", "-m", f"{__package__}.child", str(theirs.fileno())],
            # numpy's threads would count against the limit on memory.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            # A first Ctrl-C lets the crawl finish its pages, so it must not reach the reader.
            start_new_session=True,
        )
    return process, ours
