"""The topics of the forum, and what its members and moderators do each day."""

from dataclasses import dataclass, field
from itertools import count
from random import Random

from benchmarks.real_sites.articles import SECTIONS
from benchmarks.real_sites.prose import Prose

MEMBERS = ("ada", "bram", "cleo", "dov", "edda", "finn", "gus", "hana", "ivo", "juno", "kit", "lev")
#: One topic in this many fills its first page of 15 posts, or nearly.
LONG_EVERY = 16
#: Most replies and edits go to this many topics, those with the latest posts.
ACTIVE = 12
HOUR_S = 3600

#: A call of a function in the forum's `board_changes`, which `action` names.
Change = dict[str, object]


@dataclass
class Topic:
    id: int
    forum: str
    post_ids: list[int] = field(default_factory=list)


class Threads:
    """Day 0 is the same for every seed, so that it can be cached. The seed draws the edits.

    Ids are counted here as the database counts them.
    """

    def __init__(self, topics: int, seed: int) -> None:
        self._random = Random("day 0")
        self._prose = Prose(self._random)
        self._topic_ids, self._post_ids = count(1), count(1)
        #: Those that take replies, with the latest post last.
        self._open: list[Topic] = []
        posts = []
        for number in range(1, topics + 1):
            posts.append(self._start())
            least, most = (0, 4) if number % LONG_EVERY else (13, 20)
            posts += [self._reply(self._open[-1]) for _ in range(self._random.randint(least, most))]
        #: The changes that make day 0.
        self.history = _spaced(posts, 8 * HOUR_S)
        self._random.seed(seed)

    def advance(self, day: int) -> list[Change]:
        choose = self._random.choice
        long = [topic for topic in self._open if len(topic.post_ids) > 12]
        answered = [
            *self._random.choices(self._open[-ACTIVE:], k=4),
            *map(choose, [self._open, long]),
        ]
        edited = [choose(self._open[-ACTIVE:]), choose(self._open)]
        changes = [*map(self._edit, edited), *map(self._reply, answered), self._start()]
        moderate = (self._lock, self._move, self._delete, self._delete_post, self._rename)[day % 5]
        changes.append(moderate(choose([topic for topic in self._open if topic.post_ids[1:]])))
        read = self._random.sample(self._open, len(self._open) // 3)
        views = {topic.id: self._random.randint(1, 9) for topic in read}
        return _spaced([*changes, {"action": "view", "views": views}], HOUR_S)

    def _start(self) -> Change:
        topic = Topic(next(self._topic_ids), self._random.choice(SECTIONS))
        self._open.append(topic)
        subject = self._prose.title(taken=())
        return self._reply(topic) | {"action": "start", "forum": topic.forum, "subject": subject}

    def _reply(self, topic: Topic) -> Change:
        topic.post_ids.append(next(self._post_ids))
        self._open.remove(topic)
        self._open.append(topic)
        words = {"member": self._random.choice(MEMBERS), "text": self._prose.paragraph()}
        return {"action": "reply", "topic": topic.id, **words}

    def _edit(self, topic: Topic) -> Change:
        post = self._random.choice(topic.post_ids)
        return {"action": "edit", "topic": topic.id, "post": post, "text": self._prose.paragraph()}

    def _delete_post(self, topic: Topic) -> Change:
        post = topic.post_ids.pop(self._random.randrange(1, len(topic.post_ids)))
        return {"action": "delete_post", "topic": topic.id, "post": post}

    def _delete(self, topic: Topic) -> Change:
        self._open.remove(topic)
        return {"action": "delete", "topic": topic.id}

    def _lock(self, topic: Topic) -> Change:
        self._open.remove(topic)
        return {"action": "lock", "topic": topic.id}

    def _move(self, topic: Topic) -> Change:
        topic.forum = self._random.choice([each for each in SECTIONS if each != topic.forum])
        return {"action": "move", "topic": topic.id, "forum": topic.forum}

    def _rename(self, topic: Topic) -> Change:
        return {"action": "rename", "topic": topic.id, "subject": self._prose.title(taken=())}


def _spaced(changes: list[Change], interval_s: int) -> list[Change]:
    """Date the changes in order, up to now. Lists are sorted by date, so none may tie."""
    return [
        change | {"age_s": interval_s * (len(changes) - position)}
        for position, change in enumerate(changes)
    ]
