"""Consoles, folders, servers and versions of Scrapy that are unlike the developer's."""

import sqlite3
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest

from scrapy_fedfresh.storage.redis.connection import RIGHTS
from scrapy_fedfresh.storage.sqlite import SqliteStore
from scrapy_fedfresh.storage.uris import sqlite_uri
from tests.harness.shop import SHOP, offer
from tests.harness.workers import shared

pytestmark = pytest.mark.crawl


def run_first(project, source):
    """Have every command run *source* as it loads the settings."""
    (project.path / "first.py").write_text(
        f"import shop_settings\nglobals().update(vars(shop_settings))\n{source}\n"
    )
    (project.path / "scrapy.cfg").write_text("[settings]\ndefault = first\n")


def test_commands_print_any_text_in_cp1252(project, site):
    site.links("/", ["/a"])
    site.product("/a", "\u4ef7")
    project.settings["FEDFRESH_ITEM_KEY"] = ["name"]
    project.crawl(SHOP)
    run_first(project, "import sys; sys.stdout.reconfigure(encoding='cp1252')")
    assert "\\u4ef7" in project.command("history", "shop", "/a").stdout
    for verb in ("status", "changes"):
        project.command(verb, "shop")


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        (r"\\server\share\my crawl\a.db", "file:////server/share/my%20crawl/a.db"),
        (r"C:\crawl #1\a.db", "file:///C:/crawl%20%231/a.db"),
    ],
)
def test_a_windows_path_gives_a_uri_without_an_authority(path, uri):
    assert sqlite_uri(PureWindowsPath(path)) == uri


def test_sqlite_opens_a_path_in_the_form_of_a_unc_path(tmp_path):
    path = tmp_path / "50% of a?#.sqlite3"
    SqliteStore(Path(f"/{path}"), write=True).close()
    with closing(sqlite3.connect(f"{sqlite_uri(PureWindowsPath(f'/{path}'))}?mode=rw", uri=True)):
        assert path.exists()


@pytest.mark.parametrize(("more_rights", "denied"), [("", "INFO"), ("+info", "CONFIG")])
def test_the_documented_acl_works_on_another_database(
    project, site, redis_server, more_rights, denied
):
    rights = f"{RIGHTS} {more_rights}".split()
    redis_server.client.execute_command("ACL", "SETUSER", "crawler", "on", ">secret", *rights)
    url = redis_server.url.replace("//", "//crawler:secret@").removesuffix("0") + "1"
    project.settings |= shared(redis_server, 2) | {"REDIS_URL": url}
    site.shop({"/a": 1})
    run = project.crawl(SHOP)
    assert run.items == [offer("/a", 1)]
    assert len(run.lines("INFO", f"{denied}.* eviction and persistence could not be checked")) == 1
    assert list(redis_server.client.info("keyspace")) == ["db1"]


@pytest.mark.parametrize("version", [(2, 15, 1), (3, 0, 0)])
def test_an_unknown_scrapy_gets_one_message_before_any_request(project, version):
    name = ".".join(map(str, version))
    run_first(project, f"import scrapy; scrapy.version_info, scrapy.__version__ = {version, name}")
    for run in (project.crawl(SHOP, fails=True), project.command("status", "shop", fails=True)):
        assert run.log.count(f"but Scrapy {name} is installed") == 1
        assert "Traceback" not in run.log
        assert run.hits == []
    assert not project.state_dir.exists()
