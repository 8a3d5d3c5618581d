"""Files that appear only once they are whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from scrapy_fedfresh.errors import FedfreshError

_DESCRIPTORS = Path("/proc/self/fd")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report what goes wrong in writing a file."""
    try:
        yield
    except OSError as error:
        raise FedfreshError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def replacing(path: Path, mode: int) -> Iterator[IO[bytes]]:
    """Give a file that takes the place of ``path`` once it is whole and on disk."""
    with writing(path):
        descriptor = _open_unnamed(path.parent, mode)
        with _hidden(path, mode) if descriptor is None else _linked(descriptor, path) as file:
            yield file


def _open_unnamed(folder: Path, mode: int) -> int | None:
    """Open a file that a kill cannot leave behind. Most of Linux's file systems have them."""
    if hasattr(os, "O_TMPFILE") and _DESCRIPTORS.is_dir():
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode)
    return None


@contextmanager
def _linked(descriptor: int, path: Path) -> Iterator[IO[bytes]]:
    with os.fdopen(descriptor, "wb") as file, ExitStack() as stack:
        yield file
        _sync(file)
        # Only with a directory's descriptor does ``os.link`` follow a symbolic link.
        descriptors = os.open(_DESCRIPTORS, os.O_RDONLY)
        stack.callback(os.close, descriptors)
        name = stack.enter_context(_renamed_to(path)) if os.path.lexists(path) else path
        os.link(str(descriptor), name, src_dir_fd=descriptors)


@contextmanager
def _hidden(path: Path, mode: int) -> Iterator[IO[bytes]]:
    with _renamed_to(path) as partial:
        partial.touch(mode)
        with partial.open("wb") as file:
            yield file
            _sync(file)


@contextmanager
def _renamed_to(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        yield (partial := Path(folder, path.name))
        partial.replace(path)


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
