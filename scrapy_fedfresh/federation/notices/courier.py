"""Posts one node's notices and fetches the others', for a live crawl or for the lab."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial

import numpy as np
from xxhash import xxh32_intdigest

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.federation.board import MOST_FRAMES, Board
from scrapy_fedfresh.federation.notices.batches import OLDEST_S, SIZES, BatchError, Feed
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.hints.notices import NOTICE, Delivery, Notices, Word
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.storage.notices import Greeting, HostFeeds, NoticeRecord

# Members that run once a week still hear each other.
KEPT_DAYS = 9
GREETING_GAP_S = 0.9 * DAY_S
MOST_GREETINGS = 64
MOST_HOSTS = 256
# What a member reads of a flood: in one exchange, and of one host's feed for a day.
MOST_NOTICES, MOST_BATCHES = 2_000_000, 20_000
# A notice's delay adds to stale time, and each exchange costs a request to Redis for each host.
EXCHANGES_PER_INTERVAL = 64
SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 3 * 3600.0
LONGEST_LONELY_S = 6 * 3600.0
# Notices of no change wait this many exchanges for a batch to fill.
PATIENCE = 2
# A member whose clock is behind may still post to yesterday's feed.
LATE_S = 3600.0


class Courier:
    """It reads the frontier, and reaches it only through ``Notices``, so it may have a thread."""

    def __init__(
        self, board: Board, key: bytes, record: NoticeRecord, frontier: Frontier, notices: Notices
    ) -> None:
        self.record = record
        self._board, self._frontier, self._notices = board, frontier, notices
        self._feed = lru_cache(2 * MOST_HOSTS)(partial(Feed, key))
        self._waiting: dict[int, Records] = {}  # to be posted, by host
        self._samples: dict[int, Records] = {}  # for the next greeting, likewise
        self._looked_at: dict[int, float] = {}
        self._began_at = np.inf

    @property
    def pause_s(self) -> float:
        """The time until the next exchange."""
        usual_s = min(self._frontier.model.scale_s / EXCHANGES_PER_INTERVAL, LONGEST_PAUSE_S)
        return max(usual_s, SHORTEST_PAUSE_S * max(len(self.record.hosts), 1))

    def exchange(self, now: float, *, last: bool = False) -> Iterator[None]:
        """Read and then post, host by host. It yields whenever the board has answered."""
        self._began_at = min(self._began_at, now)
        ahead_s = cache(partial(self._board.ahead_s, now))
        self._collect()
        self._forget(now)
        room, most_members = MOST_NOTICES, 0
        for host, feeds in list(self.record.hosts.items()):
            if last or self._is_worth_a_look(host, feeds, now):
                parts = [np.empty(0, NOTICE)]
                for part in self._read(host, feeds, now, ahead_s):
                    parts.append(part)
                    yield
                    if (room := room - len(part)) <= 0:
                        break
                self._deliver(np.concatenate(parts), feeds, now)
                self._looked_at[host] = now
            members = self._members(feeds, now)
            most_members = max(most_members, members)
            for notices in self._due(host, feeds, now, is_heard=members > 0, last=last):
                self._post(host, feeds, notices, now, ahead_s())
                yield
        self.record.members = most_members

    def _collect(self) -> None:
        hosts, outbox = self.record.hosts, self._notices.outbox
        found = np.concatenate(
            [np.empty(0, NOTICE), *(outbox.popleft() for _ in range(len(outbox)))]
        )
        for host in np.unique(found["host"]).tolist():
            if host not in hosts and len(hosts) >= MOST_HOSTS:
                continue
            hosts.setdefault(host, HostFeeds())
            own = found[found["host"] == host]
            told = own[own["word"] != Word.SEEN]
            self._waiting[host] = np.append(self._waiting.get(host, own[:0]), told)
            # Keys are hashes, so the lowest are a fair sample.
            sample = np.append(own, self._samples.get(host, own[:0]))
            lowest = np.unique(sample["key"], return_index=True)[1][: SIZES[-1]]
            self._samples[host] = sample[lowest]

    def _forget(self, now: float) -> None:
        """Give up the hosts that are no longer crawled, or have proved to be private."""
        for host, feeds in list(self.record.hosts.items()):
            is_old = host not in self._samples and feeds.greeted_at < _long_ago(now)
            if is_old or host in self._notices.private:
                del self.record.hosts[host]
                self._waiting.pop(host, None)
                self._samples.pop(host, None)

    def _is_worth_a_look(self, host: int, feeds: HostFeeds, now: float) -> bool:
        """A feed on which nobody has greeted us is read less and less often."""
        lonely_s = min((now - self._began_at) / 4, LONGEST_LONELY_S)
        is_time = abs(now - self._looked_at.get(host, -np.inf)) >= lonely_s
        return is_time or self._members(feeds, now) > 0

    def _read(
        self, host: int, feeds: HostFeeds, now: float, ahead_s: Callable[[], float]
    ) -> Iterator[Records]:
        first, today = _day(_long_ago(now)), _day(now)
        for day in range(max(min(min(feeds.read, default=first), today), first), today + 1):
            feed, read = self._feed(host, day), feeds.read.setdefault(day, [])
            known, has_more = set(read), True
            while has_more and len(read) < MOST_BATCHES:
                frames = self._board.read(feed.name, len(read))
                has_more = len(frames) == MOST_FRAMES
                parts, clock_s = [np.empty(0, NOTICE)], ahead_s() if frames else 0.0
                for frame in frames:
                    read.append(digest := xxh32_intdigest(frame))
                    self.record.tally.bytes_read += len(frame)
                    if frame and digest in known:
                        self._count_dropped("replayed")
                    elif digest not in feeds.own:
                        parts.append(self._open(feed, frame, now, clock_s))
                    known.add(digest)
                yield np.concatenate(parts)
            feeds.own = [digest for digest in feeds.own if digest not in known]
        open_days = range(_day(now - LATE_S), today + 1)
        feeds.read = {day: read for day, read in feeds.read.items() if day in open_days}

    def _open(self, feed: Feed, frame: bytes, now: float, ahead_s: float) -> Records:
        try:
            return feed.unpack(frame, now, ahead_s)
        except BatchError as fault:
            self._count_dropped(str(fault))
            return np.empty(0, NOTICE)

    def _count_dropped(self, fault: str) -> None:
        dropped = self.record.tally.dropped
        dropped[fault] = dropped.get(fault, 0) + 1

    def _deliver(self, notices: Records, feeds: HostFeeds, now: float) -> None:
        greetings = notices[is_greeting := notices["word"] == Word.SEEN]
        for at in np.unique(greetings["until"])[-MOST_GREETINGS:].tolist():
            keys = greetings["key"][greetings["until"] == at][: SIZES[-1]]
            feeds.greetings.append(Greeting(at, keys.tolist()))
        feeds.greetings = [x for x in feeds.greetings[-MOST_GREETINGS:] if x.at > _long_ago(now)]
        if len(notices := notices[~is_greeting]):
            self.record.tally.read += len(notices)
            self._notices.inbox.append(Delivery(notices, self._members(feeds, now)))

    def _members(self, feeds: HostFeeds, now: float) -> int:
        """Count the others with pages in common, each of whom greets about once a day or run."""
        find, span_s = self._frontier.pages.find, max(DAY_S, self._frontier.scorer.run_gap_s)
        times = [x.at for x in feeds.greetings if any(find(key) is not None for key in x.keys)]
        return max(sum(at > now - span_s for at in times), min(len(times), 1))

    def _due(
        self, host: int, feeds: HostFeeds, now: float, *, is_heard: bool, last: bool
    ) -> Iterator[Records]:
        """Yield what to post now. What the board fails to take is not offered again."""
        if host not in self._samples:
            return
        sample, waiting = self._samples[host], self._waiting[host]
        waiting = self._waiting[host] = waiting[waiting["until"] > now - OLDEST_S]
        is_ready = last or len(sample) == SIZES[-1] or now > self._began_at + 8 * self.pause_s
        if is_ready and len(sample) and abs(now - feeds.greeted_at) >= GREETING_GAP_S:
            sample[["word", "since", "until"]] = Word.SEEN, now, now
            self._samples[host] = sample[:0]
            yield sample
            feeds.greeted_at = now
        if is_heard and len(waiting):
            is_urgent = last or (waiting["word"] != Word.UNCHANGED).any()
            is_urgent = is_urgent or waiting["until"].min() < now - PATIENCE * self.pause_s
            count = len(waiting) if is_urgent else len(waiting) // SIZES[-1] * SIZES[-1]
            self._waiting[host] = waiting[count:]
            yield waiting[:count]
            self.record.tally.sent += count

    def _post(
        self, host: int, feeds: HostFeeds, notices: Records, now: float, ahead_s: float
    ) -> None:
        feed = self._feed(host, _day(now))
        for frame in feed.pack(notices, now, ahead_s):
            feeds.own = [*feeds.own[-MOST_BATCHES:], xxh32_intdigest(frame)]
            self._board.append(feed.name, frame, KEPT_DAYS * DAY_S)
            self.record.tally.bytes_sent += len(frame)


def _day(at: float) -> int:
    return int(at // DAY_S)


def _long_ago(now: float) -> float:
    return now - KEPT_DAYS * DAY_S
