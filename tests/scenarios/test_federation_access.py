"""Who gets into a federation, and how its settings are checked."""

import pytest

from scrapy_fedfresh.federation.parameters import PROTOCOL_VERSION
from tests.harness.federation import (
    CONTINUOUS,
    SECRET,
    enrol,
    federation_stats,
    models,
    wait_for_agreement,
    wait_for_fetches,
)
from tests.harness.shop import SHOP

pytestmark = pytest.mark.crawl

PASSWORD = "swordfish-0451"
# Where and how a node of version 1 said that it was present in this federation.
MEMBERS = "fedfresh:federation:3281e83ded34:members"
V1_NAME = bytes.fromhex("9794bc56bdba9452")
V1_HELLO = bytes.fromhex(
    "00016d5912edcd246413009794bc56bdba945210899a906f4322575af8d381926bc84d5589f3cf76b254a93f79b2"
    "93def1c73f75389200c435814290257c3b424eb8ffb87c96064207629bc69940b8cb4dc62400fe369085ea801bfd"
    "2563dc374726c970f69cd6d82bd3dbafc406b26331c3cbabf00d3b033be7dd0c"
)


def assert_left_out(outsider, run, members):
    """The outsider crawls through two of the members' rounds, and gets nothing but a reason."""
    wait_for_fetches([run])
    for _ in range(2):
        wait_for_agreement(members)
    wait_for_fetches([run])
    run.stop(errors=True)
    assert models(run) == {}
    assert outsider.status()["model"]["digest"] is None
    assert federation_stats(members[0].stop())["members"] == len(members)


def test_a_roster_admits_the_keys_on_it_and_no_other(make_project, redis_server, tmp_path):
    roster = tmp_path / "roster.txt"
    admission = {"FEDFRESH_FEDERATION_SECRET": None, "FEDFRESH_ROSTER": str(roster)}
    settings = redis_server.settings | CONTINUOUS | admission
    *members, outsider = [enrol(make_project(), settings) for _ in range(4)]
    lines = [project.command("keygen").stdout for project in members]
    assert [line.count("\n") for line in set(lines)] == [1, 1, 1]
    assert members[0].command("keygen").stdout == lines[0]
    assert (members[0].state_dir / "node.key").stat().st_mode & 0o077 == 0
    roster.write_text("".join(lines))

    run = outsider.start(SHOP)
    assert_left_out(outsider, run, [project.start(SHOP) for project in members])
    assert run.lines("WARNING|ERROR", "roster")


def test_a_wrong_secret_gets_no_model_and_disturbs_nobody(make_project, redis_server):
    settings = redis_server.settings | CONTINUOUS
    members = [enrol(make_project(), settings).start(SHOP) for _ in range(3)]
    outsider = enrol(make_project(), settings | {"FEDFRESH_FEDERATION_SECRET": SECRET.upper()})
    run = outsider.start(SHOP)
    assert_left_out(outsider, run, members)
    assert run.lines("INFO|WARNING|ERROR", "wrong secret")


def test_a_node_of_version_1_and_this_one_can_each_say_why_they_do_not_mix(project, redis_server):
    redis_server.client.hset(MEMBERS, V1_NAME, V1_HELLO)
    run = enrol(project, redis_server.settings | CONTINUOUS).start(SHOP)
    run.wait_until(lambda: run.lines("WARNING", "speaks protocol version 1 and this one version"))
    wait_for_fetches([run])
    # Version 1 looks in this table, and names the version in a greeting's first two bytes.
    (ours,) = set(redis_server.client.hvals(MEMBERS)) - {V1_HELLO}
    assert int.from_bytes(ours[:2]) == PROTOCOL_VERSION > 1
    assert federation_stats(run.stop())["members"] == 1


def test_scrapy_redis_settings_give_a_password_and_tls(make_project, make_redis_server):
    server = make_redis_server(password=PASSWORD, tls=True)
    by_params = {
        "REDIS_HOST": "127.0.0.1",
        "REDIS_PORT": server.port,
        "REDIS_PARAMS": {"password": PASSWORD, "ssl": True, **server.params},
    }
    decoding = server.settings | {"REDIS_DECODE_RESPONSES": True}
    mistaken = server.settings | {"REDIS_URL": server.url.replace(PASSWORD, f"{PASSWORD}-old")}
    *members, refused = runs = [
        enrol(make_project(), CONTINUOUS | {"LOG_LEVEL": "DEBUG"} | connection).start(SHOP)
        for connection in (server.settings, by_params, decoding, mistaken)
    ]
    wait_for_agreement(members)
    refused.wait_until(lambda: refused.lines("WARNING", "(?i)password|authenticat"))
    wait_for_fetches([refused])
    for run in runs:
        run.stop()
        assert PASSWORD not in run.log
        assert SECRET not in run.log


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"FEDFRESH_FEDERATION_SECRET": None}, "FEDFRESH_FEDERATION_SECRET or FEDFRESH_ROSTER"),
        ({"FEDFRESH_ROSTER": "scrapy.cfg"}, "conflicts with FEDFRESH_FEDERATION_SECRET"),
        ({"FEDFRESH_FEDERATION_SECRET": None, "FEDFRESH_ROSTER": "absent.txt"}, "absent.txt"),
        ({"FEDFRESH_FEDERATION_SECRET": None, "FEDFRESH_ROSTER": "scrapy.cfg"}, "line 1 does"),
        ({"FEDFRESH_FEDERATION_SECERT": SECRET}, "FEDFRESH_FEDERATION_SECERT"),
        ({"FEDFRESH_MIN_NODES": 1}, "FEDFRESH_MIN_NODES = 1"),
        ({"FEDFRESH_MIN_NODES": 1000}, "FEDFRESH_MIN_NODES = 1000"),
        ({"FEDFRESH_ROUND_INTERVAL": "often"}, "FEDFRESH_ROUND_INTERVAL = 'often'"),
        ({"REDIS_URL": f"reddis://:{PASSWORD}@127.0.0.1"}, "REDIS_URL"),
    ],
)
def test_a_bad_setting_stops_the_crawl_with_one_message(project, redis_server, settings, named):
    run = enrol(project, redis_server.settings | settings).crawl(SHOP, fails=True)
    assert run.hits == []
    assert run.log.count(named) == 1
    for unwanted in ("Traceback", SECRET, PASSWORD):
        assert unwanted not in run.log
