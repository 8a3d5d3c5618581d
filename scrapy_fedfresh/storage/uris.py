"""How SQLite is told where a file is."""

import os
from pathlib import PurePath
from urllib.parse import quote


def sqlite_uri(path: PurePath) -> str:
    """Return the URI of an absolute path.

    ``Path.as_uri`` makes the server of a UNC path the URI's authority, which SQLite refuses.
    """
    name = path.as_posix()
    return "file://" + quote(os.fsencode(name if name.startswith("/") else f"/{name}"), safe="/:")
