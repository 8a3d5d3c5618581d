"""Objects that live in worker processes, and are all told the same thing at once."""

import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

from threadpoolctl import threadpool_limits

from scrapy_fedfresh.errors import FedfreshError

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")

_LOST = "A worker process died, perhaps for lack of memory. Try fewer --jobs."


class ProcessPool(Generic[T_co]):
    """Named members, of which some are in this process and the rest behind pipes."""

    def __init__(self, members: Mapping[str, T_co], pipes: list[Connection]) -> None:
        self._members = members
        self._pipes = pipes

    def each(self, function: Callable[[T_co], R]) -> dict[str, R]:
        """Apply a picklable function to every member. Results are in order of name."""
        return self.each_with(function, {})

    def each_with(self, function: Callable[..., R], arguments: Mapping[str, Any]) -> dict[str, R]:
        """Do as ``each`` does, and pass each member's own argument too."""
        for pipe in self._pipes:
            _send(pipe, (function, arguments))
        results = _apply(self._members, function, arguments)
        for pipe in self._pipes:
            results |= _receive(pipe)
        return dict(sorted(results.items()))


@contextmanager
def assemble(
    builders: Mapping[str, Callable[[], T]], costs: Mapping[str, float], jobs: int | None = None
) -> Iterator[ProcessPool[T]]:
    """Build the members in ``jobs`` processes, counting this one. The default is one a core."""
    own, *others = share_out(costs, min(jobs or _cores(), len(builders)))
    # A fork would copy the locks of threads that do not come with it.
    context = multiprocessing.get_context("spawn")
    workers, pipes = [], []
    try:
        for _ in others:
            pipe, far_end = context.Pipe()
            worker = context.Process(target=_serve, args=(far_end,), daemon=True)
            worker.start()
            far_end.close()
            workers.append(worker)
            pipes.append(pipe)
        for pipe, names in zip(pipes, others, strict=True):
            _send(pipe, {name: builders[name] for name in names})
        with threadpool_limits(1):
            yield ProcessPool({name: builders[name]() for name in own}, pipes)
    finally:
        for worker, pipe in zip(workers, pipes, strict=True):
            worker.terminate()
            worker.join()
            pipe.close()


def share_out(costs: Mapping[str, float], processes: int) -> list[list[str]]:
    """Give each name, the costliest first, to the hand that has least so far."""
    shares: list[list[str]] = [[] for _ in range(processes)]
    for name in sorted(costs, key=costs.__getitem__, reverse=True):
        min(shares, key=lambda share: sum(map(costs.__getitem__, share))).append(name)
    return shares


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _apply(
    members: Mapping[str, Any], function: Callable[..., R], arguments: Mapping[str, Any]
) -> dict[str, R]:
    return {
        name: function(member, arguments[name]) if arguments else function(member)
        for name, member in members.items()
    }


def _send(pipe: Connection, message: object) -> None:
    try:
        pipe.send(message)
    except OSError:
        raise FedfreshError(_LOST) from None


def _receive(pipe: Connection) -> dict[str, Any]:
    try:
        reply: dict[str, Any] | Exception = pipe.recv()
    except (EOFError, OSError):
        raise FedfreshError(_LOST) from None
    if isinstance(reply, Exception):
        raise reply
    return reply


def _serve(pipe: Connection) -> None:
    """Answer until the pipe closes, as it does even if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        builders = pipe.recv()
        # Only now are the members' libraries loaded. More threads would fight for the cores.
        threadpool_limits(1)
        members: dict[str, Any] = {}
        while True:
            function, arguments = pipe.recv()
            try:
                members = members or {name: build() for name, build in builders.items()}
                pipe.send(_apply(members, function, arguments))
            except Exception as error:
                error.add_note(traceback.format_exc())
                pipe.send(error)
