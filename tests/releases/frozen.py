"""The archive of one state: how it is packed, and how it is put back.

``files/`` holds the files of the Scrapy project, state included. ``redis.msgpack`` holds each key's
type and contents, which any version of Redis takes. ``record.json`` says how the release was run,
what the web served, and what the release's commands printed.
"""

import json
import zlib
from pathlib import Path
from zipfile import ZIP_LZMA, ZipFile

import msgpack
import numpy as np
import onnxruntime

FOLDER = Path(__file__).parent
STATE_DIR = Path(".scrapy", "fedfresh")

_TENSOR_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}
_READERS = {
    "string": lambda client, key: client.get(key),
    "list": lambda client, key: client.lrange(key, 0, -1),
    "set": lambda client, key: sorted(client.smembers(key)),
    "hash": lambda client, key: client.hgetall(key),
    "zset": lambda client, key: dict(client.zrange(key, 0, -1, withscores=True)),
    "stream": lambda client, key: client.xrange(key),
}
_WRITERS = {
    "string": lambda client, key, value: client.set(key, value),
    "list": lambda client, key, values: client.rpush(key, *values),
    "set": lambda client, key, members: client.sadd(key, *members),
    "hash": lambda client, key, fields: client.hset(key, mapping=fields),
    "zset": lambda client, key, scores: client.zadd(key, scores),
    "stream": lambda client, key, entries: [client.xadd(key, e, number) for number, e in entries],
}


class Frozen:
    """An archive, by a name such as ``v1/shop-sqlite``."""

    def __init__(self, name):
        with ZipFile(FOLDER / f"{name}.zip") as archive:
            self._members = {member: archive.read(member) for member in archive.namelist()}
        record = json.loads(self._members["record.json"])
        #: The spider's name and its ``-a`` options.
        self.spider = record["spider"]
        self.settings = record["settings"]
        #: The arguments of a ``Reply`` for each URL.
        self.web = record["web"]
        #: The output of each command, by its verb.
        self.printed = record["printed"]
        self.state = self.printed["status"]["state"]

    def restore_files(self, project_path):
        """Write the project's files, and return its ``FEDFRESH_DIR``."""
        for member, data in self._members.items():
            if member.startswith("files/"):
                path = project_path / member.removeprefix("files/")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(0o600)
                path.write_bytes(data)
        return project_path / STATE_DIR

    def restore_redis(self, client):
        for key, kind, contents in msgpack.unpackb(self._members["redis.msgpack"]):
            _WRITERS[kind](client, key, contents)


def freeze(name, record, project_path, files, client=None):
    """Write an archive with some *files* of a project, and the keys that *client* sees."""
    with ZipFile(FOLDER / f"{name}.zip", "w", ZIP_LZMA) as archive:
        archive.writestr("record.json", json.dumps(record, indent=1))
        for path in files:
            archive.write(path, f"files/{path.relative_to(project_path)}")
        if client:
            archive.writestr("redis.msgpack", msgpack.packb(redis_contents(client)))


def redis_contents(client):
    kinds = {key: client.type(key).decode() for key in sorted(client.keys())}
    return [[key, kind, _READERS[kind](client, key)] for key, kind in kinds.items()]


def model_outputs(path):
    """Score fixed pages with an exported model. A feature's values depend only on its name."""
    session = onnxruntime.InferenceSession(path)
    names = session.get_modelmeta().custom_metadata_map["features"].split(",")
    pages = np.arange(1, 17)
    inputs = {
        "features": np.stack([np.sin(pages * zlib.crc32(name.encode())) for name in names], 1),
        "base_rate": pages / 3600,
        "base_hazard": pages / 8,
        "importance": 1 + pages % 3,
    }
    outputs = ["rate", "hazard", "value"]
    types = {given.name: _TENSOR_TYPES[given.type] for given in session.get_inputs()}
    values = session.run(outputs, {name: rows.astype(types[name]) for name, rows in inputs.items()})
    return {name: rows.tolist() for name, rows in zip(outputs, values, strict=True)}
