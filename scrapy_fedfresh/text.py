"""Turning the bytes of a file into text."""

from charset_normalizer import from_bytes

# URLs are too short to tell code pages apart: beside Windows-1251, "café" passes for Russian.
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def detect_encoding(data: bytes, declared: str | None = None) -> str:
    """Return the name of a codec. What a file declares gives way only to UTF-8."""
    # With ASCII among the candidates, the library prefers UTF-8. The threshold rules out no text
    # for looking like noise, as URLs do.
    candidates = ["ascii", "utf_8", *([declared] if declared else _ENCODINGS)]
    best = from_bytes(data, threshold=1, cp_isolation=candidates, preemptive_behaviour=False).best()
    return best.encoding if best and best.encoding != "ascii" else "utf_8"


def decode(data: bytes) -> str:
    """Return the text, without byte-order marks and with U+FFFD for what cannot be read."""
    return data.decode(detect_encoding(data), "replace").replace("\ufeff", "")
