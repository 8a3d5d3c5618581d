"""The file in which a FormSpider keeps its pages and queries between runs."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
from scrapy.utils.project import data_path

from scrapy_fedfresh.spiders.forms.queries import History

logger = logging.getLogger(__name__)


class Memory(msgspec.Struct):
    #: Each page that a search has found, with the runs in a row in which it was missing.
    pages: dict[Annotated[str, msgspec.Meta(pattern="^https?://")], int]
    forms: dict[str, History]


def memory_path(name: str, arguments: Mapping[str, object]) -> Path:
    """Name the file by a hash, since arguments may hold a password."""
    # Scrapyd's _job is new in each run, as is the text of most objects.
    lasting = {key: value for key, value in arguments.items() if not key.startswith("_")}
    text = json.dumps([name, lasting], sort_keys=True, default=lambda _: None)
    digest = hashlib.sha256(text.encode()).hexdigest()[:12]
    readable = re.sub(r"\W", "_", name)[:40]
    return Path(data_path("forms"), f"{readable}-{digest}.json")


def load(path: Path) -> Memory:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Memory)
    except FileNotFoundError:
        pass
    except (OSError, ValueError, msgspec.DecodeError) as error:
        logger.warning("%s cannot be read, so the site is explored afresh: %s", path, error)
    return Memory({}, {})


def save(memory: Memory, path: Path) -> None:
    draft = path.with_suffix(f".{os.getpid()}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(msgspec.json.encode(memory))
        draft.replace(path)
    except OSError as error:
        logger.error("This run's queries cannot be kept in %s: %s", path, error)
