"""The text in a download that may be gzipped, cut off, enormous or in UTF-16."""

import codecs
import gzip
import io
import zlib

MOST_BYTES = 50 * 2**20  # The sitemap protocol's limit.
GZIP_MAGIC = b"\x1f\x8b"

_MOST_LAYERS = 3
_CHUNK_BYTES = 2**16
# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def unpack(data: bytes) -> tuple[bytes, str | None]:
    """Return the content, with UTF-16 and UTF-32 turned into UTF-8, and why it ends early.

    The cause is ``too_large``, ``truncated`` or None.
    """
    cause = None
    for _ in range(_MOST_LAYERS):
        if data.startswith(GZIP_MAGIC):
            data, stopped = _gunzip(data)
            cause = cause or stopped
    if len(data) > MOST_BYTES:
        data, cause = data[:MOST_BYTES], "too_large"
    if (encoding := unicode_encoding(data)) != "utf-8":
        data = data.decode(encoding, "replace").encode()
    return data, cause


def unicode_encoding(data: bytes) -> str:
    """Return the name of the UTF that ``data`` is in, if it is in one."""
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero byte of each ASCII character.
    even, odd = data[:200:2].count(0), data[1:200:2].count(0)
    if max(even, odd) > len(data[:200]) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _gunzip(data: bytes) -> tuple[bytes, str | None]:
    content = io.BytesIO()
    cause = None
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as packed:
            while not cause and (chunk := packed.read1(_CHUNK_BYTES)):
                room = MOST_BYTES - content.tell()
                content.write(chunk[:room])
                cause = "too_large" if len(chunk) > room else None
    except gzip.BadGzipFile as error:
        # Page caches append a comment to what is already packed, which does no harm.
        cause = None if str(error).startswith("Not a gzipped file") else "truncated"
    except (EOFError, zlib.error):
        cause = "truncated"
    return content.getvalue(), cause
