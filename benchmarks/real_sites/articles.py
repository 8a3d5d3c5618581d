"""The pages of the blog, the wiki and the docs, and what their authors do each day."""

from dataclasses import dataclass
from enum import StrEnum, auto
from random import Random
from typing import NamedTuple

from benchmarks.real_sites.prose import Prose

SECTIONS = ("Garden", "Harbour", "Kitchen", "Stable", "Workshop")
#: One article in this many includes the snippet.
SNIPPET_EVERY = 8


class Action(StrEnum):
    CREATE = auto()
    EDIT = auto()
    DELETE = auto()
    RENAME = auto()
    COMMENT = auto()
    HIDE = auto()
    SNIPPET = auto()
    MENU = auto()
    THEME = auto()


#: What happens besides the daily edits, by the day's last digit.
RARE_ACTIONS = {
    2: [Action.DELETE],
    3: [Action.COMMENT],
    4: [Action.RENAME],
    5: [Action.SNIPPET],
    6: [Action.MENU, Action.HIDE],
    7: [Action.DELETE, Action.COMMENT],
    8: [Action.THEME],
    9: [Action.RENAME],
}


@dataclass
class Article:
    title: str
    section: str
    paragraphs: list[str]
    #: Titles as they were when the links were written, so some come to redirect or to be dead.
    links: list[str]
    has_snippet: bool


class Edit(NamedTuple):
    action: Action
    article: Article | None = None
    #: A renamed article's old title, or the words of a comment.
    text: str = ""

    def __str__(self) -> str:
        title = self.article.title if self.article else ""
        return " | ".join(filter(None, [self.action, title, self.text]))


class Articles:
    """Day 0 is the same for every seed, so that it can be cached. The seed draws the edits."""

    def __init__(self, count: int, seed: int) -> None:
        self._random = Random("day 0")
        self._prose = Prose(self._random)
        self._titles: set[str] = set()
        self.live: list[Article] = []
        for _ in range(count):
            self._create()
        self.snippet = self._prose.paragraph()
        #: The titles of the articles in the menu.
        self.menu = [self.live[0].title]
        self.has_second_theme = False
        self._random.seed(seed)

    def in_section(self, section: str) -> list[Article]:
        return [article for article in self.live if article.section == section]

    def advance(self, day: int) -> list[Edit]:
        actions = [Action.EDIT, Action.EDIT, *RARE_ACTIONS.get(day % 10, [])]
        if day % 2:
            actions.append(Action.CREATE)
        # Each action has an article of its own, so their order does not matter to a site.
        subjects = self._random.sample(self.live, len(actions))
        return list(map(self._apply, actions, subjects))

    def _apply(self, action: Action, article: Article) -> Edit:
        match action:
            case Action.CREATE:
                return Edit(action, self._create())
            case Action.EDIT:
                position = self._random.randrange(len(article.paragraphs))
                article.paragraphs[position] = self._prose.paragraph()
            case Action.DELETE | Action.HIDE:
                self.live.remove(article)
            case Action.RENAME:
                old_title, article.title = article.title, self._new_title()
                return Edit(action, article, old_title)
            case Action.COMMENT:
                return Edit(action, article, self._prose.sentence())
            case Action.MENU:
                self.menu.append(article.title)
            case Action.SNIPPET:
                self.snippet = self._prose.paragraph()
                return Edit(action)
            case Action.THEME:
                self.has_second_theme = not self.has_second_theme
                return Edit(action)
        return Edit(action, article)

    def _create(self) -> Article:
        linked = self._random.sample(self.live, min(len(self.live), self._random.randint(0, 3)))
        article = Article(
            title=self._new_title(),
            section=self._random.choice(SECTIONS),
            paragraphs=[self._prose.paragraph() for _ in range(self._random.randint(3, 6))],
            links=[other.title for other in linked],
            has_snippet=len(self._titles) % SNIPPET_EVERY == 0,
        )
        self.live.append(article)
        return article

    def _new_title(self) -> str:
        title = self._prose.title(self._titles)
        self._titles.add(title)
        return title
