"""What happens to real servers: slots move, and replicas take over under Cluster or Sentinel."""

import time
from contextlib import contextmanager

import redis
from redis.crc import key_slot

from tests.harness.redis_server import HOST, TIMEOUT_S

SERVICE = "crawl"


def wait_for(condition, what):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline_s, f"Waited in vain for {what}."
        time.sleep(0.02)


def slot_of(state):
    return key_slot(state.encode())


def node_id(node):
    return node.client.execute_command("CLUSTER", "MYID").decode()


def owner_of(slot, nodes):
    """Return the primary that has a slot, as the first of the nodes sees it."""
    ranges = nodes[0].client.execute_command("CLUSTER", "SLOTS")
    [port] = [primary[1] for first, last, primary, *_ in ranges if first <= slot <= last]
    return next(node for node in nodes if node.port == port)


@contextmanager
def moving_slot(slot, primaries, target=None):
    """Move a slot as ``redis-cli --cluster reshard`` does. The block runs with half its keys moved.

    It gives the node that the slot moves to, which is by default the first that lacks it.
    """
    source = owner_of(slot, primaries)
    target = target or next(node for node in primaries if node is not source)

    def migrate(most):
        keys = source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, most)
        if keys:
            source.client.migrate(HOST, target.port, keys, 0, 1000 * TIMEOUT_S)
        return keys

    target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", node_id(source))
    source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", node_id(target))
    migrate(source.client.execute_command("CLUSTER", "COUNTKEYSINSLOT", slot) // 2)
    yield target
    while migrate(3):
        pass
    for node in dict.fromkeys([target, source, *primaries]):
        node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", node_id(target))


def move_slot(slot, primaries, target=None):
    with moving_slot(slot, primaries, target) as target:
        return target


def replicate(primary, replica, cluster=()):
    """Make a new server follow a primary, which may be one of the nodes of a ``cluster``."""
    primary.client.config_set("repl-diskless-sync-delay", 0)
    if cluster:
        for node in cluster:
            replica.client.execute_command("CLUSTER", "MEET", HOST, node.port, node.bus_port)
        for node in cluster:
            wait_for(lambda node=node: node_id(node) in _view(replica), "the nodes to meet")
        replica.client.execute_command("CLUSTER", "REPLICATE", node_id(primary))
        for node in cluster:
            wait_for(lambda node=node: f"slave {node_id(primary)}" in _view(node), "the news")
    else:
        replica.client.replicaof(HOST, primary.port)
    wait_for_replica(primary, replica)
    return replica


def wait_for_replica(primary, replica):
    """Wait until a replica has all that its primary has now."""
    offset = primary.client.info("replication")["master_repl_offset"]

    def has_all():
        info = replica.client.info("replication")
        return info.get("master_link_status") == "up" and info["slave_repl_offset"] >= offset

    wait_for(has_all, "the replica")


def fail_over(primary, replica, *, freeze=False, takeover=False):
    """Kill or freeze a primary without the loss of a write, and wait for its replica's promotion.

    Sentinels or the cluster's other primaries promote it, after their timeout. With ``takeover``,
    a cluster's replica is told to at once.
    """
    primary.client.client_pause(1000 * TIMEOUT_S, all=False)
    wait_for_replica(primary, replica)
    (primary.freeze if freeze else primary.kill)()
    if takeover:
        replica.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
    wait_for(lambda: _is_primary(replica), "the promotion")


def watch(sentinel, primary):
    """Have a server that was started with ``sentinel=True`` watch a primary and its replicas."""
    run = sentinel.client.execute_command
    run("SENTINEL", "MONITOR", SERVICE, HOST, primary.port, 1)
    run("SENTINEL", "SET", SERVICE, "down-after-milliseconds", 1500, "failover-timeout", 2000)
    replicas = primary.client.info("replication")["connected_slaves"]
    wait_for(
        lambda: _flat(run("SENTINEL", "REPLICAS", SERVICE)).count("link-statusok") == replicas,
        "the sentinel to find the replicas",
    )
    return sentinel


def sentinel_settings(*sentinels):
    params = {
        "redis_cls": "scrapy_fedfresh.sentinel.SentinelRedis",
        "sentinels": [f"{HOST}:{sentinel.port}" for sentinel in sentinels],
        "service_name": SERVICE,
    }
    return {"REDIS_PARAMS": params}


def _is_primary(server):
    try:
        return server.client.info("replication")["role"] == "master"
    except redis.ConnectionError:  # a promotion closes connections
        return False


def _view(node):
    return _flat(node.client.execute_command("CLUSTER", "NODES"))


def _flat(answer):
    if isinstance(answer, dict):
        return _flat(list(answer.items()))
    if isinstance(answer, list | tuple):
        return "".join(map(_flat, answer))
    return answer.decode() if isinstance(answer, bytes) else str(answer)
