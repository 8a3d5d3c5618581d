"""Files that appear only once they are whole, and files that only their owner may read."""

import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from scrapy_fedfresh.errors import FedfreshError

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700

_DESCRIPTORS = Path("/proc/self/fd")
_STATE_FILE = re.compile(r"(.+\.sqlite3)(-wal|-shm|-journal|\.lock)?")
_KEY_FILE = re.compile(r"\.?node\.key(\..+)?")


def make_folder(folder: Path) -> None:
    """Make a folder for states and keys, unless there is one."""
    folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)


def keep_private(folder: Path) -> None:
    """Close the states in a folder to other users, and the folder if it holds only ours.

    A state is told from a user's own database by its lock file.
    """
    with suppress(OSError):  # it may be writable, yet not readable
        names = {path.name for path in folder.iterdir()}
        states = {x for x in names if (m := _STATE_FILE.fullmatch(x)) and f"{m[1]}.lock" in names}
        for name in states:
            _close_to_others(folder / name)
        is_for_all = folder.stat().st_mode & stat.S_ISVTX  # as /tmp is
        if not is_for_all and all(map(_KEY_FILE.fullmatch, names - states)):
            _close_to_others(folder)


def _close_to_others(path: Path) -> None:
    with suppress(OSError):  # it is another user's, or its file system has no modes
        if (mode := stat.S_IMODE(path.stat().st_mode)) & ~PRIVATE_FOLDER:
            path.chmod(mode & PRIVATE_FOLDER)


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
