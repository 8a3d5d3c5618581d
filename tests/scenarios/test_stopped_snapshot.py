"""A snapshot that is stopped never leaves a part in place of a whole file."""

import gzip
import json
import os
import signal
import stat

import pytest

from tests.harness.shop import catalogue, offers

pytestmark = pytest.mark.crawl

OLD, NEW = catalogue(12), catalogue(12, price=2)
OVERWRITE = ["-O", "all.jl"]
FEW_PAGES = {"CLOSESPIDER_PAGECOUNT": 6}

SPIDER = """
import errno, os
from pathlib import Path
from scrapy.exceptions import CloseSpider
from scrapy.exporters import JsonLinesItemExporter
from scrapy.extensions.feedexport import BlockingFeedStorage
from scrapy_fedfresh.crawl.scrapy_internals import sleep

class Bucket(BlockingFeedStorage):
    def __init__(self, uri, *, feed_options=None):
        pass

    def _store_in_thread(self, file):
        file.seek(0)
        Path("all.jl").write_bytes(file.read())
        file.close()

class FullAtTheEnd(JsonLinesItemExporter):
    items = 0

    def export_item(self, item):
        self.items += 1
        super().export_item(item)

    def finish_exporting(self):
        if self.items < 5:
            raise OSError(errno.ENOSPC, "No space left on device")

class FullAtOnce(JsonLinesItemExporter):
    def export_item(self, item):
        raise OSError(errno.ENOSPC, "No space left on device")

class Shop(Base):
    custom_settings = {"CONCURRENT_REQUESTS": 1}
    products = 0

    @classmethod
    def from_crawler(cls, crawler):
        spider = super().from_crawler(crawler)
        crawler.signals.connect(spider.stored, scrapy.signals.feed_slot_closed)
        crawler.signals.connect(spider.idle, scrapy.signals.spider_idle)
        return spider

    def stored(self, slot):
        record("stored", Path(slot.uri).exists())

    def idle(self):
        if self.settings["AT_IDLE"]:
            raise CloseSpider("all_done")

    async def parse(self, response):
        for request in response.follow_all(css="a"):
            yield request
        if response.css(".price"):
            yield product(response)
            self.products += 1
            if self.products == 4:
                exec(self.settings.get("MIDWAY", ""))
            if self.products >= 4:
                await sleep(self.settings.getfloat("PAUSE"))
"""


@pytest.fixture(autouse=True)
def _snapshot(project, site):
    project.settings["FEDFRESH_EMIT"] = "snapshot"
    site.shop(OLD)


def files(project, pattern="all*"):
    return {path.name: path.read_bytes() for path in project.path.glob(pattern)}


def drafts(project):
    return list(project.path.rglob(".fedfresh-*"))


def by_name(items):
    return sorted(items, key=lambda item: item["name"])


def lines(data):
    return by_name(map(json.loads, data.splitlines()))


def warnings(run):
    return run.lines("WARNING", "is left as it was")


def signalling(number):
    return {"MIDWAY": f"os.kill(os.getpid(), {int(number)})", "PAUSE": 0.3}


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (FEW_PAGES, "closespider_pagecount"),
        ({"CLOSESPIDER_TIMEOUT": 0.5, "PAUSE": 1}, "closespider_timeout"),
        (signalling(signal.SIGINT), "shutdown"),
        ({"CLOSESPIDER_ERRORCOUNT": 1, "MIDWAY": "1 / 0"}, "closespider_errorcount"),
        ({"FEED_EXPORTERS": {"jl": "shop_spider.FullAtOnce"}}, "fedfresh_error"),
    ],
)
def test_a_stopped_run_leaves_the_earlier_file(project, site, settings, reason):
    project.crawl(SPIDER, args=OVERWRITE)
    site.shop(NEW)
    run = project.crawl(SPIDER, settings, OVERWRITE, fails=None, errors=True)
    assert project.feed("all.jl") == offers(OLD)
    [warning] = warnings(run)
    assert f"({reason}), so all.jl" in warning
    assert (run.lines("INFO", "^Stored"), run.events("stored"), drafts(project)) == ([], [], [])

    run = project.crawl(SPIDER, args=OVERWRITE)
    assert project.feed("all.jl") == offers(NEW)
    assert (warnings(run), run.events("stored"), drafts(project)) == ([], [True], [])
    assert run.stats["feedexport/success_count/FileFeedStorage"] == 1


def test_a_killed_run_leaves_the_earlier_file_and_the_next_clears_its_draft(project, site):
    project.crawl(SPIDER, args=OVERWRITE)
    site.shop(NEW)
    project.crawl(SPIDER, {"MIDWAY": "os.kill(os.getpid(), 9)"}, OVERWRITE, fails=True)
    assert (project.feed("all.jl"), len(drafts(project))) == (offers(OLD), 1)
    project.crawl(SPIDER, args=OVERWRITE)
    assert (project.feed("all.jl"), drafts(project)) == (offers(NEW), [])


def test_the_draft_of_a_running_crawl_is_not_cleared(project):
    pause = f"record('midway', 1); os.kill(os.getpid(), {int(signal.SIGSTOP)})"
    waiting = {"FEDFRESH_STATE": "other", "MIDWAY": pause}
    other = project.start(SPIDER, waiting, ["-O", "other.jl"])
    other.wait_until(lambda: other.events("midway"))
    project.crawl(SPIDER, args=OVERWRITE)
    other.resume().wait()
    assert project.feed("other.jl") == project.feed("all.jl") == offers(OLD)


def test_items_in_a_discarded_file_are_not_delivered(project):
    project.settings = {"FEDFRESH_EMIT": "snapshot"}  # no page is due again
    assert project.crawl(SPIDER, FEW_PAGES, OVERWRITE).items
    assert files(project) == {}
    assert project.crawl(SPIDER, {"FEDFRESH_EMIT": "changed"}).items == offers(OLD)


def test_items_in_a_whole_file_are_delivered(project):
    project.settings = {"FEDFRESH_EMIT": "snapshot"}
    project.crawl(SPIDER, args=OVERWRITE)
    assert project.crawl(SPIDER, {"FEDFRESH_EMIT": "changed"}).items == []


@pytest.mark.parametrize("settings", [{"MIDWAY": "raise CloseSpider('old')"}, {"AT_IDLE": 1}])
def test_a_spider_that_ends_its_own_run_has_finished(project, settings):
    (project.path / "all.jl").write_text("earlier\n")
    run = project.crawl(SPIDER, settings, OVERWRITE)
    assert len(run.items) >= 4
    assert (project.feed("all.jl"), warnings(run)) == (run.items, [])


def test_a_spider_that_closes_after_a_stop_has_not_finished(project):
    stop = "self.crawler.engine.close_spider_async(reason='stop')"
    midway = f"scrapy.utils.defer.deferred_from_coro({stop}); raise CloseSpider('old')"
    run = project.crawl(SPIDER, {"MIDWAY": midway}, OVERWRITE)
    assert (files(project), len(warnings(run))) == ({}, 1)


def test_compressed_batches_are_replaced_together(project, site):
    plugin = "scrapy.extensions.postprocessing.GzipPlugin"
    options = {"format": "jl", "overwrite": True, "batch_item_count": 5, "postprocessing": [plugin]}
    project.settings["FEEDS"] = {"all-%(batch_id)d.gz": options}
    project.crawl(SPIDER)
    earlier = files(project)
    assert sorted(earlier) == ["all-1.gz", "all-2.gz", "all-3.gz"]

    site.shop(NEW)
    stopped = project.crawl(SPIDER, {"CLOSESPIDER_ITEMCOUNT": 7})
    assert (files(project), len(warnings(stopped))) == (earlier, 1)
    full = {"FEED_EXPORTERS": {"jl": "shop_spider.FullAtTheEnd"}}
    assert "No space left" in project.crawl(SPIDER, full, fails=True).log
    assert (files(project), drafts(project)) == (earlier, [])

    assert project.crawl(SPIDER).events("stored") == [True] * 3
    assert lines(b"".join(map(gzip.decompress, files(project).values()))) == offers(NEW)


@pytest.mark.parametrize("scheme", ["s3", "gs", "ftp"])
def test_only_a_finished_run_is_uploaded(project, site, scheme):
    project.settings["FEED_STORAGES"] = {scheme: "shop_spider.Bucket"}
    project.settings["FEED_TEMPDIR"] = str(project.path)
    project.settings["FEEDS"] = {f"{scheme}://user:secret@127.0.0.1/all.jl": {"format": "jl"}}
    project.crawl(SPIDER)
    site.shop(NEW)
    [warning] = warnings(project.crawl(SPIDER, FEW_PAGES))
    assert "secret" not in warning
    assert (project.feed("all.jl"), drafts(project)) == (offers(OLD), [])


def test_a_link_and_its_files_mode_are_kept(project, tmp_path):
    target, link = tmp_path / "published.json", project.path / "all.json"
    target.write_text("earlier")
    target.chmod(0o640)
    link.symlink_to(target)
    with target.open() as reader:
        project.crawl(SPIDER, args=["-O", "all.json"])
        assert reader.read() == "earlier"
    assert (link.readlink(), stat.S_IMODE(target.stat().st_mode)) == (target, 0o640)
    assert by_name(json.loads(target.read_text())) == offers(OLD)


def test_an_empty_snapshot_is_a_whole_file_with_the_usual_mode(project, site):
    site.shop({})
    project.crawl(SPIDER, args=["-O", "new/folder/all.json"])
    path = project.path / "new/folder/all.json"
    assert json.loads(path.read_text()) == []
    assert path.stat().st_mode == (project.path / "scrapy.cfg").stat().st_mode


@pytest.mark.parametrize("name", ["/dev/stdout", "-"])
def test_standard_output_is_written_as_items_come(project, name):
    run = project.crawl(SPIDER, FEW_PAGES, [f"--overwrite-output={name}:jl"])
    assert run.items
    assert (lines(run.stdout), warnings(run)) == (run.items, [])


def test_a_pipe_stays_a_pipe(project):
    os.mkfifo(pipe := project.path / "all.jl")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with os.fdopen(reader, "rb") as file:
        run = project.crawl(SPIDER, FEW_PAGES, OVERWRITE)
        assert run.items
        assert (lines(file.read()), pipe.is_fifo()) == (run.items, True)


def test_a_feed_that_appends_keeps_the_items_of_a_stopped_run(project):
    run = project.crawl(SPIDER, FEW_PAGES, ["-o", "all.jl"])
    assert run.items
    assert (project.feed("all.jl"), warnings(run)) == (run.items, [])
