"""What passes between the spider and the process that reads for it."""

from typing import NamedTuple

from msgspec import Struct


class Job(Struct):
    url: str
    #: A page in UTF-8, or a PDF.
    body: bytes
    is_pdf: bool
    max_section_chars: int
    max_cpu_s: float
    main_css: str | None = None
    drop_css: str | None = None


class Passage(NamedTuple):
    """The Markdown from one heading to the next. What comes before the first has level 0."""

    level: int
    heading: str
    text: str


class Section(Struct):
    id: str
    heading: str
    text: str


class Document(Struct):
    title: str = ""
    sections: list[Section] = []
    links: list[str] = []
    canonical: str | None = None
    #: The contents of the page's robots meta tags.
    robots: list[str] = []
    #: Why the body cannot be read, if the fault is its own and so would recur.
    fault: str | None = None
