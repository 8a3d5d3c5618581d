import io
import json
from datetime import date

import pytest
from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.exporters import JsonItemExporter, JsonLinesItemExporter

from scrapy_fedfresh.commands.export.feed import write_feed
from scrapy_fedfresh.dataset.values import pack
from scrapy_fedfresh.storage.items import Entry


@pytest.mark.parametrize("exporter", [JsonItemExporter, JsonLinesItemExporter])
@pytest.mark.parametrize("encoding", ["utf-8", None])
def test_awkward_values_are_valid_json(exporter, encoding):
    item = {"é\ud800": "\\\udfff", "n": [float("nan"), float("-inf"), 10**5000], "on": date.min}
    crawler, file = Crawler(Spider, {"FEED_EXPORT_ENCODING": encoding}), io.BytesIO()
    write_feed(file, exporter, crawler, iter([[Entry("a", pack(item))]]), [])
    written = json.loads(file.getvalue().decode(), parse_constant=pytest.fail)
    expected = item | {"n": [None, None, "1" + "0" * 5000], "on": "0001-01-01"}
    assert written in (expected, [expected])
