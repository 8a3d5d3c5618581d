"""The reader's process, which answers jobs until the spider closes the connection or dies."""

import logging
import resource
import signal
import sys
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection

from msgspec import msgpack

from scrapy_fedfresh.spiders.documents.document import Document, Job
from scrapy_fedfresh.spiders.documents.pdf import read_pdf
from scrapy_fedfresh.spiders.documents.webpage import read_page

MAX_MEMORY_BYTES = 2 * 2**30
# Unclosed tags nest up to the parser's limit of 2,048, and conversion takes a few calls for each.
MAX_CALL_DEPTH = 10_000


def read(job: Job) -> Document:
    try:
        return read_pdf(job) if job.is_pdf else read_page(job)
    except (MemoryError, ImportError):
        raise  # These are the machine's faults, and say nothing of the document.
    except Exception as error:  # A parser fails in many ways.
        return Document(fault=f"{type(error).__name__}: {ascii(str(error))[1:-1]:.200}")


def serve(connection: Connection) -> None:
    # With no handler for this signal, the kernel ends the process, even within C code.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    while True:
        job = msgpack.decode(connection.recv_bytes(), type=Job)
        signal.setitimer(signal.ITIMER_PROF, job.max_cpu_s)
        document = read(job)
        signal.setitimer(signal.ITIMER_PROF, 0)
        connection.send_bytes(msgpack.encode(document))


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    sys.setrecursionlimit(MAX_CALL_DEPTH)
    with suppress(ValueError):  # A lower limit is already in force.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
