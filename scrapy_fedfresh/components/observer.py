"""The observer extension. It opens the state, builds a crawl's parts and connects them."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from time import time
from typing import Self

from scrapy import signals
from scrapy.crawler import Crawler

from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.stores import coordinate, open_store
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.code import code_digest, scope_digest
from scrapy_fedfresh.crawl.effects import EffectWatcher
from scrapy_fedfresh.crawl.feeds import Feeds, guard_earlier_output
from scrapy_fedfresh.crawl.garbage import FrozenHeap
from scrapy_fedfresh.crawl.hosts import Hosts
from scrapy_fedfresh.crawl.items import ItemTracker
from scrapy_fedfresh.crawl.lifecycle import Lifecycle
from scrapy_fedfresh.crawl.lists import ListReader
from scrapy_fedfresh.crawl.log import Notices, Progress
from scrapy_fedfresh.crawl.losses import LossClassifier
from scrapy_fedfresh.crawl.media import Media
from scrapy_fedfresh.crawl.merging import merge_pages
from scrapy_fedfresh.crawl.output_filter import OutputFilter
from scrapy_fedfresh.crawl.page_keys import PageKeys
from scrapy_fedfresh.crawl.redirects import Redirects
from scrapy_fedfresh.crawl.requests import RequestClassifier
from scrapy_fedfresh.crawl.responses import ResponseClassifier
from scrapy_fedfresh.crawl.results import Results
from scrapy_fedfresh.crawl.scrapy_internals import (
    Engine,
    Invocation,
    connect_before_throttle,
    spider_arguments,
)
from scrapy_fedfresh.crawl.serialisation.callbacks import source_digest
from scrapy_fedfresh.crawl.serialisation.requests import RequestCodec
from scrapy_fedfresh.crawl.snapshots import Snapshots
from scrapy_fedfresh.crawl.source_finder import SourceFinder
from scrapy_fedfresh.crawl.sources import Sources
from scrapy_fedfresh.crawl.spider_calls import SpiderCalls
from scrapy_fedfresh.crawl.stored_requests import StoredRequests
from scrapy_fedfresh.crawl.topic_focus import TopicFocus
from scrapy_fedfresh.crawl.tracker import Tracker
from scrapy_fedfresh.crawl.url_filter import UrlFilter
from scrapy_fedfresh.crawl.validators import Validators
from scrapy_fedfresh.crawl.visits import Visits
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.dump import require_whole


@dataclass(frozen=True)
class Crawl:
    """The parts that the other components work with."""

    config: Config
    state: str
    coordinator: Coordinator
    lifecycle: Lifecycle
    batcher: Batcher
    engine: Engine
    hosts: Hosts
    tracker: Tracker
    requests: RequestClassifier
    responses: ResponseClassifier
    validators: Validators
    effects: EffectWatcher
    output: OutputFilter
    finder: SourceFinder
    visits: Visits


class Observer:
    def __init__(self, crawl: Crawl) -> None:
        self.crawl = crawl

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        assert crawler.spider is not None
        invocation = Invocation.of(crawler)
        with invocation.stopping_on_errors(), ExitStack() as on_error:
            config = Config.from_settings(crawler.settings)
            arguments = {} if config.state else spider_arguments(crawler)
            state = config.state_name(crawler.spider.name, arguments)
            store = open_store(config, crawler.settings, state, write=True, create=True)
            on_error.callback(store.close)
            require_whole(store)
            keys = PageKeys(crawler.request_fingerprinter, config.ignore_params)
            merge_pages(store, keys, crawler.spider)
            code = code_digest(crawler, config)
            coordinator = coordinate(store, config.policy, time(), dataset=config.dataset)
            coordinator.begin(source_digest(crawler.spider), scope_digest(crawler, config), time())
            guard_earlier_output(crawler, coordinator, chosen=config.output_chosen)
            crawl = _build(
                crawler, config, state, code, coordinator, Lifecycle(crawler, invocation)
            )
            on_error.pop_all()
        connect = crawler.signals.connect
        connect(crawl.lifecycle.spider_opened, signals.spider_opened)
        connect(crawl.lifecycle.spider_closed, signals.spider_closed)
        connect(crawl.responses.receive, signals.response_received)
        connect(crawl.visits.output_lost, signals.item_error)
        connect(crawl.visits.output_lost, signals.spider_error)
        connect(crawl.hosts.robots_parsed, signals.robots_parsed)
        return cls(crawl)


def crawl_of(crawler: Crawler) -> Crawl:
    observer = crawler.get_extension(Observer)
    if observer is None:
        raise SettingError("EXTENSIONS turns off scrapy-fedfresh's Observer. Remove that entry.")
    return observer.crawl


def _build(
    crawler: Crawler,
    config: Config,
    state: str,
    code: int,
    coordinator: Coordinator,
    lifecycle: Lifecycle,
) -> Crawl:
    assert crawler.spider is not None
    policy, detection, store = config.policy, config.detection, coordinator.store
    pages = coordinator.pages
    codec, engine, notices = RequestCodec(crawler.spider), Engine(crawler), Notices()

    batcher, tracker = Batcher(coordinator, lifecycle.fail), Tracker(engine)
    hosts = Hosts(store.hosts(), crawler.settings)
    url_filter = UrlFilter(crawler, config, coordinator)
    topic = TopicFocus(crawler, config, code, store) if config.focus.has_topic else None
    keys = PageKeys(crawler.request_fingerprinter, config.ignore_params)
    requests = RequestClassifier(
        crawler, keys, codec, detection, coordinator, batcher, url_filter, topic, notices
    )
    redirects = Redirects(pages, requests)
    finder, sources = SourceFinder(crawler, policy.auto_hints, requests, batcher), None
    if Sources.may_exist(crawler, config, pages):
        sources = Sources(
            crawler, config, codec, requests, batcher, pages, redirects, notices, finder
        )
    validators = Validators(crawler, config, hosts, tracker, code)
    media = Media(crawler, config, notices)
    effects = EffectWatcher(crawler, coordinator.context)
    responses = ResponseClassifier(crawler, url_filter, code, tracker, redirects, effects)
    items = snapshots = None
    if config.dataset:
        items = ItemTracker(crawler, config.dataset.key, coordinator, batcher, notices)
    if policy.snapshot:
        snapshots = Snapshots(crawler, code, coordinator, batcher, engine, lifecycle, notices)
    keepers = [keeper for keeper in (items, snapshots) if keeper]
    lists = ListReader(pages, coordinator.is_elsewhere) if policy.auto_hints else None
    output = OutputFilter(
        crawler,
        config,
        requests,
        sources,
        topic,
        coordinator.losses,
        batcher,
        media,
        items,
        snapshots,
        lists,
    )
    calls = SpiderCalls(tracker, responses, effects, output)
    feeds = Feeds(crawler, tracker, batcher, lifecycle.fail)
    progress = Progress(crawler, coordinator, hosts)

    batcher.reporters += [hosts.report, url_filter.report]
    batcher.listeners += [hosts.hear, requests.hear, url_filter.hear, redirects.hear, media.hear]
    if topic:
        batcher.reporters.append(topic.report)
        lifecycle.before_start.append(topic.fetch_examples)
    if items:
        batcher.reporters.append(items.report)
        batcher.listeners.append(items.hear)
    lifecycle.on_opening += [
        feeds.open,
        media.open,
        progress.start,
        responses.open,
        finder.open,
        partial(engine.intercept_spider, calls.run),
        engine.start_tasks_on_demand,
        partial(connect_before_throttle, crawler, validators.response_downloaded),
        *(keeper.open for keeper in keepers),
    ]
    if sources:
        lifecycle.before_start.append(sources.start)
    heap = FrozenHeap()
    lifecycle.on_opening.append(heap.freeze)
    lifecycle.before_closing.append(heap.thaw)
    lifecycle.on_shutdown.append(store.grow_impatient)
    lifecycle.before_closing.append(feeds.closed)
    lifecycle.on_closing += [batcher.finish]
    lifecycle.on_closed += [batcher.close, progress.finish]

    return Crawl(
        config,
        state,
        coordinator,
        lifecycle,
        batcher,
        engine,
        hosts,
        tracker,
        requests,
        responses,
        validators,
        effects,
        output,
        finder,
        Visits(
            crawler,
            policy.retire,
            StoredRequests(crawler, codec, requests, validators, notices),
            tracker,
            batcher,
            url_filter,
            requests,
            responses,
            redirects,
            sources,
            effects,
            LossClassifier(coordinator.losses, redirects),
            Results(
                detection,
                code,
                validators,
                notices,
                policy.full,
                media,
                [x.add_to for x in (*keepers, lists) if x],
            ),
            feeds,
            notices,
        ),
    )
