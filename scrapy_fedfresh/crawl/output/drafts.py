"""Files that a run writes out of sight, which replace a feed's files once they are whole."""

import errno
import logging
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import BaseFileLock, FileLock

from scrapy_fedfresh.storage.files import PRIVATE_FILE, replacing

logger = logging.getLogger(__name__)

_PREFIX, _SUFFIX = ".fedfresh-", ".partial"
_MOST_LINKS = 40  # as many as Linux follows
# The file is a mount point, as in a container, or its folder is not ours to change.
_CANNOT_RENAME = {errno.EBUSY, errno.EACCES, errno.EPERM, errno.EROFS}


class DraftFolder:
    """A hidden folder, locked while its run lives, so a later run can clear a killed one's."""

    def __init__(self, parent: Path) -> None:
        for folder in parent.glob(f"{_PREFIX}*{_SUFFIX}"):
            _remove_if_abandoned(folder)
        self._path = Path(tempfile.mkdtemp(_SUFFIX, _PREFIX, parent)).absolute()
        self._lock = _lock_of(self._path)
        self._lock.acquire()
        self._numbers = count()

    def new_path(self, name: str) -> Path:
        """A draft keeps its file's name, which gzip records and some exporters open."""
        folder = self._path / str(next(self._numbers))
        folder.mkdir()
        return folder / name

    def remove(self) -> None:
        self._lock.release()
        shutil.rmtree(self._path, ignore_errors=True)


def is_stream(path: Path) -> bool:
    """Say whether a path is a pipe, a device or an open descriptor, which cannot be replaced."""
    with suppress(OSError):  # opening it will tell
        if path.exists() and not path.is_file():
            return True
        # /dev/stdout may lead to a plain file, which the shell holds open.
        for _ in range(_MOST_LINKS):
            folder = Path(os.path.realpath(path.parent))
            if folder == Path("/dev/fd") or folder.is_relative_to("/proc"):
                return True
            path = folder / path.readlink()
    return False


def folder_for(target: Path) -> Path | None:
    """Return the nearest folder above a file, if drafts can go there.

    A file that cannot be written raises now, and not at the end of the run.
    """
    folder = next(parent for parent in target.parents if parent.exists())
    if not os.access(target if target.exists() else folder, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    return folder if os.access(folder, os.W_OK) else None


def put_in_place(draft: Path, target: Path) -> None:
    """Replace a file in one step, keeping its mode and, if allowed, its owner."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(target.parent, os.W_OK):
        _overwrite(draft, target)
        return
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    earlier = target.stat() if target.exists() else draft.stat()
    _inherit(draft, earlier)
    try:
        draft.replace(target)
    except OSError as error:
        if error.errno in _CANNOT_RENAME:
            _overwrite(draft, target)
        elif error.errno == errno.EXDEV:  # a batch on another disk than the first
            with draft.open("rb") as file, replacing(target, stat.S_IMODE(earlier.st_mode)) as copy:
                shutil.copyfileobj(file, copy)
            _inherit(target, earlier)
        else:
            raise


def _inherit(path: Path, earlier: os.stat_result) -> None:
    if hasattr(os, "chown"):
        for owner in (-1, earlier.st_uid):  # the group may be allowed where the owner is not
            with suppress(OSError):
                os.chown(path, owner, earlier.st_gid)
    with suppress(OSError):  # some file systems have no modes
        path.chmod(stat.S_IMODE(earlier.st_mode))


def _overwrite(draft: Path, target: Path) -> None:
    logger.warning(
        "%s cannot be replaced in one step, so the finished snapshot is copied over it. "
        "To avoid that, give the crawl the whole folder to write to, and not just the file.",
        target,
    )
    shutil.copyfile(draft, target)


def _lock_of(folder: Path) -> BaseFileLock:
    return FileLock(folder / "lock", mode=PRIVATE_FILE, thread_local=False)


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError):  # it is in use, or another user's
        # One without a draft may be so new that its run has yet to lock it.
        if not folder.is_symlink() and any(path.is_dir() for path in folder.iterdir()):
            lock = _lock_of(folder)
            lock.acquire(blocking=False)
            lock.release()
            shutil.rmtree(folder)
