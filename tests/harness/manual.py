"""Reads the manual's pages and their blocks of code."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"
FENCE = re.compile(r"^( *)```(.*)\n((?s:.*?))^\1```$", re.MULTILINE)
# What a reader would replace. Hosts and directories are replaced in test_docs.py.
PLACEHOLDERS = {
    r"\bCOMMAND\b": "policies",
    r"--since \d{3,}\b": "--since 1",
    r"(?<=history shop )\S+": "/product/7",
}


@dataclass
class Block:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"

    @property
    def python(self):
        if self.language == "diff":
            return "\n".join(line[1:] for line in self.text.splitlines() if line[:1] != "-")
        return self.text if self.language == "python" else None

    @property
    def commands(self):
        """Each command as its words, less comments and what starts it in a crontab or a unit."""
        text = self.text.replace("\\\n", " ")
        for placeholder, value in PLACEHOLDERS.items():
            text = re.sub(placeholder, value, text)
        if self.language == "sh":
            lines = text.splitlines()
        elif self.language in ("cron", "ini"):
            lines = re.findall(r"/bin/(scrapy .*)", text)
        else:
            lines = []
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def blocks(page):
    text = page.read_text()
    return [
        Block(page, text.count("\n", 0, match.start()) + 1, match[2], match[3])
        for match in FENCE.finditer(text)
    ]


def prose(page):
    return FENCE.sub("", page.read_text())
