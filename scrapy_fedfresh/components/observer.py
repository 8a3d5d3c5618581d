"""The observer extension. It opens the state, builds a crawl's parts and connects them."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from time import time
from typing import Self

from scrapy import signals
from scrapy.crawler import Crawler

from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.stores import open_store
from scrapy_fedfresh.crawl.alarms import Alarms, HoldWatch, SilenceWatch
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.code import code_digest, code_of, downloading_digest, pipelines_digest
from scrapy_fedfresh.crawl.effects import EffectWatcher
from scrapy_fedfresh.crawl.garbage import FrozenHeap
from scrapy_fedfresh.crawl.hosts import Hosts
from scrapy_fedfresh.crawl.lifecycle import Lifecycle
from scrapy_fedfresh.crawl.log import Progress, Warnings
from scrapy_fedfresh.crawl.output.date_fields import DateWatch
from scrapy_fedfresh.crawl.output.feeds import Feeds, guard_earlier_output
from scrapy_fedfresh.crawl.output.filter import OutputFilter
from scrapy_fedfresh.crawl.output.guard import Guard
from scrapy_fedfresh.crawl.output.items import ItemTracker
from scrapy_fedfresh.crawl.output.lists import ListReader
from scrapy_fedfresh.crawl.output.media import Media
from scrapy_fedfresh.crawl.output.pipelines import Pipelines
from scrapy_fedfresh.crawl.output.results import Results
from scrapy_fedfresh.crawl.output.run_items import RunItems
from scrapy_fedfresh.crawl.requests.classifier import RequestClassifier
from scrapy_fedfresh.crawl.requests.live import LiveRequests
from scrapy_fedfresh.crawl.requests.merging import merge_pages
from scrapy_fedfresh.crawl.requests.page_keys import PageKeys
from scrapy_fedfresh.crawl.requests.redirects import Redirects
from scrapy_fedfresh.crawl.requests.stored import StoredRequests
from scrapy_fedfresh.crawl.requests.topic_focus import TopicFocus, load_model
from scrapy_fedfresh.crawl.requests.url_filter import UrlFilter
from scrapy_fedfresh.crawl.responses.classifier import ResponseClassifier
from scrapy_fedfresh.crawl.responses.losses import LossClassifier
from scrapy_fedfresh.crawl.responses.reuse import Reuse
from scrapy_fedfresh.crawl.responses.validators import Validators
from scrapy_fedfresh.crawl.run_meter import RunMeter
from scrapy_fedfresh.crawl.scrapy_internals import (
    ROBOTS_PARSED,
    Engine,
    Invocation,
    connect_before_throttle,
    mend_start,
    spider_arguments,
)
from scrapy_fedfresh.crawl.serialisation.requests import RequestCodec
from scrapy_fedfresh.crawl.sources.finder import SourceFinder
from scrapy_fedfresh.crawl.sources.reader import Sources
from scrapy_fedfresh.crawl.sources.visits import SourceVisits
from scrapy_fedfresh.crawl.spider_calls import SpiderCalls
from scrapy_fedfresh.crawl.tracker import Tracker
from scrapy_fedfresh.crawl.visits import Visits
from scrapy_fedfresh.embeddings import Embedder
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.monitoring.holds import Cure
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.dump import require_whole
from scrapy_fedfresh.storage.old_sources import move_sources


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
    live: LiveRequests
    reuse: Reuse
    run: RunItems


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
            embedder = load_model(config.focus)  # first, so that a failure leaves the state alone
            store = open_store(config, crawler.settings, state, write=True, create=True)
            on_error.callback(store.close)
            require_whole(store)
            keys = PageKeys(crawler.request_fingerprinter, config.ignore_params)
            move_sources(store)
            merge_pages(store, keys, crawler.spider)
            code = code_digest(crawler, config)
            coordinator = coordinate(store, config.policy, time(), dataset=config.dataset)
            coordinator.begin(code_of(crawler, config), time())
            guard_earlier_output(crawler, coordinator, chosen=config.output_chosen)
            crawl = _build(
                crawler, config, state, code, coordinator, Lifecycle(crawler, invocation), embedder
            )
            on_error.pop_all()
        connect = crawler.signals.connect
        connect(crawl.lifecycle.spider_opened, signals.spider_opened)
        connect(crawl.lifecycle.spider_closed, signals.spider_closed)
        connect(crawl.responses.receive, signals.response_received)
        connect(crawl.visits.output_lost, signals.item_error)
        connect(crawl.visits.output_lost, signals.spider_error)
        connect(crawl.hosts.robots_parsed, ROBOTS_PARSED)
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
    embedder: Embedder | None,
) -> Crawl:
    assert crawler.spider is not None
    policy, detection, store = config.policy, config.detection, coordinator.store
    pages = coordinator.pages
    codec, engine, warnings = RequestCodec(crawler.spider), Engine(crawler), Warnings()

    batcher, tracker = Batcher(coordinator, lifecycle.fail), Tracker(engine)
    hosts = Hosts(store.hosts(), crawler.settings)
    url_filter = UrlFilter(crawler, config, coordinator)
    topic = TopicFocus(crawler, config, code, store, embedder) if config.focus.has_topic else None
    keys = PageKeys(crawler.request_fingerprinter, config.ignore_params)
    live, keeps_live = LiveRequests(crawler, coordinator), config.keeps_requests_live
    requests = RequestClassifier(
        crawler,
        keys,
        codec,
        detection,
        coordinator,
        batcher,
        url_filter,
        topic,
        warnings,
        live,
        keeps_live,
    )
    redirects = Redirects(pages, requests)
    finder = SourceFinder(crawler, policy.auto_hints, requests, batcher, coordinator.sources.table)
    sources = Sources(crawler, config, requests, batcher, pages, redirects, warnings, finder)
    validators = Validators(crawler, config, hosts, tracker, code)
    media = Media(crawler, config, warnings)
    effects = EffectWatcher(crawler, coordinator.context, attributes=not keeps_live)
    dates, pipelines = DateWatch(store, code), Pipelines(crawler, policy, tracker, warnings)
    responses = ResponseClassifier(crawler, url_filter, code, tracker, redirects, effects, dates)
    reuse = Reuse(crawler, code, engine, tracker, batcher, responses, snapshot=policy.snapshot)
    items = None
    if config.dataset:
        items = ItemTracker(crawler, config.dataset.key, coordinator, batcher, warnings)
    keepers = [keeper for keeper in (items, pipelines) if keeper]
    lists = ListReader(pages, coordinator.is_elsewhere) if policy.auto_hints else None
    cure = Cure(crawler.spider.name, state, policy.hold_for_s)
    holds = HoldWatch(crawler, cure, reuse, pages, continuous=policy.continuous)
    feeds = Feeds(
        crawler, tracker, batcher, lifecycle.fail, holds.spoils_snapshot, snapshot=policy.snapshot
    )
    run = RunItems(
        crawler,
        detection,
        pipelines_digest(crawler, config),
        coordinator,
        batcher,
        tracker,
        requests,
        media,
        warnings,
        [keeper.add_to for keeper in keepers],
        lambda key: feeds.awaits(key) or key in pipelines.buffered,
    )
    guard = Guard(policy.max_removed, batcher, reuse)
    output = OutputFilter(
        crawler,
        config,
        requests,
        sources,
        topic,
        guard,
        batcher,
        media,
        items,
        pipelines,
        dates,
        lists,
        run,
    )
    source_visits = SourceVisits(
        crawler, code, sources, tracker, batcher, hosts, validators, effects, warnings
    )
    calls = SpiderCalls(tracker, responses, effects, output, source_visits)
    meter = RunMeter(crawler, coordinator, batcher, reuse)
    progress = Progress(crawler, coordinator, hosts, lambda: meter.sentences)
    silence = SilenceWatch(crawler, coordinator, tracker, hosts)
    alarms = Alarms(coordinator, lifecycle, config.dataset, holds, silence)

    batcher.reporters += [hosts.report, url_filter.report, dates.report, pipelines.report]
    batcher.reporters.append(meter.report)
    batcher.listeners += [
        hosts.hear,
        requests.hear,
        url_filter.hear,
        redirects.hear,
        media.hear,
        live.hear,
        guard.hear,
        holds.hear,
    ]
    if topic:
        batcher.reporters.append(topic.report)
        lifecycle.before_start.append(topic.fetch_examples)
    if items:
        batcher.reporters.append(items.report)
        batcher.listeners.append(items.hear)
    lifecycle.on_opening += [
        feeds.open,
        media.open,
        run.open,
        progress.start,
        responses.open,
        finder.open,
        partial(engine.intercept_spider, calls.run),
        engine.start_tasks_on_demand,
        partial(mend_start, crawler),
        partial(connect_before_throttle, crawler, validators.response_downloaded),
        *(keeper.open for keeper in keepers),
    ]
    lifecycle.before_start.append(sources.start)
    heap = FrozenHeap()
    lifecycle.on_opening.append(heap.freeze)
    lifecycle.before_closing.append(heap.thaw)
    lifecycle.on_shutdown.append(store.grow_impatient)
    lifecycle.before_closing.append(feeds.closed)
    lifecycle.before_closing += [partial(pipelines.closed, batcher, feeds.awaits), reuse.finish]
    lifecycle.on_closing += [run.close, batcher.finish]
    lifecycle.on_closed += [alarms.finish, meter.finish, batcher.close, progress.finish]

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
            policy,
            downloading_digest(crawler),
            live,
            reuse,
            dates,
            StoredRequests(crawler, codec, requests, warnings),
            tracker,
            batcher,
            url_filter,
            requests,
            responses,
            redirects,
            sources,
            source_visits,
            effects,
            LossClassifier(policy.max_removed, redirects, config.dataset is not None),
            Results(
                detection,
                code,
                validators,
                warnings,
                policy,
                media,
                [x.add_to for x in (*keepers, lists) if x],
            ),
            feeds,
            pipelines,
            run,
            warnings,
        ),
        live,
        reuse,
        run,
    )
