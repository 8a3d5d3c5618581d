"""A project that today's code runs, on a state that a release wrote."""

import json
import shutil
from pathlib import Path

from tests.harness.project import Project
from tests.releases.frozen import model_outputs

EXAMPLE = Path(__file__).parents[2] / "example_project"

# The site is the proxy for every stored host. The harness turns proxies off, so this comes last.
SETTINGS = """\
import os

{imports}
from shop_settings import *

os.environ.update(http_proxy={proxy!r}, no_proxy="")
FEDFRESH_WEBHOOK_PROXY = {proxy!r}
"""


class Upgraded(Project):
    """Has the files and settings of a :class:`Frozen`, whose web its site serves by whole URLs."""

    def __init__(self, path, site, frozen):
        super().__init__(path, site)
        self.frozen = frozen
        self.settings = dict(frozen.settings)
        frozen.restore_files(path)
        imports = ""
        if not (path / "spider.py").exists():
            shutil.copytree(EXAMPLE / "pricewatch", path / "pricewatch")
            imports = "from pricewatch.settings import *"
            self.settings["FEDFRESH_ITEM_KEY"] = []  # the release's example had none
            self.settings["SPIDER_MODULES"] = ["pricewatch.spiders"]
        (path / "upgraded.py").write_text(SETTINGS.format(imports=imports, proxy=site.url))
        (path / "scrapy.cfg").write_text("[settings]\ndefault = upgraded\n")
        for url, reply in frozen.web.items():
            site.page(url, **reply)

    def change_price(self, url, price):
        reply = self.frozen.web[url]
        before, mark, rest = reply["body"].partition('class="price">')
        self.site.page(url, **reply | {"body": f"{before}{mark}{price}{rest[rest.index('<') :]}"})

    def crawl_on(self, settings=None, **expectations):
        return self.scrapy("crawl", *self.frozen.spider, settings=settings).wait(**expectations)

    def start_command(self, verb, *args):
        name, *options = self.frozen.spider
        return self.scrapy("fedfresh", verb, name, *args, *options)

    def printed(self, verb, *args):
        return json.loads(self.start_command(verb, *args, "--json").wait().stdout)

    def changes(self, *args):
        lines = self.start_command("changes", *args).wait().stdout.splitlines()
        return [json.loads(line) for line in lines]

    def exported(self):
        lines = self.start_command("export", "-o", "-").wait().stdout.splitlines()
        return [json.loads(line) for line in lines]

    def model_outputs(self):
        self.printed("export-model", "-o", "model.onnx")
        return model_outputs(self.path / "model.onnx")
