"""Turning the bytes of a file into text."""

import re

from charset_normalizer import from_bytes

# URLs are too short to tell more code pages apart: among all of them, Russian passes for Urdu.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251"]
# The library reads a few samples, which would miss the one accent in a long list of URLs.
_PLAIN_TEXT = re.compile(rb"(?m)^http[\t -~]*+\r?\n|(?<=[\t-~]{32})(?:[\t-~]{32}(?=[\t-~]{32}))++")


def detect_encoding(data: bytes, declared: str | None = None) -> str:
    """Return the name of a codec. What a file declares gives way only to UTF-8."""
    # URLs look like noise in any encoding, so little is ruled out, and valid UTF-8 always wins.
    matches = from_bytes(
        _PLAIN_TEXT.sub(b"", data),
        threshold=3,
        cp_isolation=["utf_8", declared] if declared else _ENCODINGS,
        preemptive_behaviour=False,
    )
    ranked = ((x.encoding != "utf_8", x.chaos, x.encoding != "cp1252", x.encoding) for x in matches)
    return min(ranked, default=("utf_8",))[-1]


def decode(data: bytes) -> str:
    """Return the text, without byte-order marks and with U+FFFD for what cannot be read."""
    return data.decode(detect_encoding(data), "replace").replace("\ufeff", "")
