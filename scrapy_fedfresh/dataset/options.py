"""What the user asked of the dataset."""

from dataclasses import dataclass, field

from scrapy_fedfresh.change import Detection

#: The fields and dotted paths of a key by the name of an item class, which is "" for all.
KeySetting = dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class Options:
    key: KeySetting
    history_s: float = float("inf")
    detection: Detection = field(default_factory=Detection)
    mirror: str | None = field(default=None, repr=False)  # a URL, which may hold a password
    mirror_table: str | None = None
    webhook: str | None = field(default=None, repr=False)
    webhook_secret: bytes | None = field(default=None, repr=False)
    webhook_proxy: str | None = field(default=None, repr=False)
