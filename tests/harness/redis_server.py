"""A real Redis on a free loopback port, which a test can kill, freeze, restart and overhear."""

import ipaddress
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import quote
from uuid import uuid4

import redis
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from redis.backoff import NoBackoff
from redis.retry import Retry

HOST = "127.0.0.1"
TIMEOUT_S = 30
SLOTS = 16_384


class RedisServer:
    """Runs inside ``with``. *config* holds extra directives, such as ``{"maxmemory": "1mb"}``.

    :attr:`url` includes the password, and :attr:`settings` is all that a crawl needs to connect.
    """

    def __init__(
        self, path, *, password=None, tls=False, cluster=False, sentinel=False, config=None
    ):
        self._path = path
        self._mode = []
        self._process = None
        path.mkdir()
        self.port = free_port()
        self.params = {}
        self._config = {"bind": HOST, "port": self.port, "save": "", "appendonly": "yes"}
        if sentinel:
            (path / "sentinel.conf").touch()
            self._mode = [path / "sentinel.conf", "--sentinel"]
            self._config = {"bind": HOST, "port": self.port}
        if password:
            self._config["requirepass"] = password
        if tls:
            certificate, key = _write_certificate(path)
            self.params["ssl_ca_certs"] = str(certificate)
            self._config |= {
                "port": 0,
                "tls-port": self.port,
                "tls-cert-file": certificate,
                "tls-key-file": key,
                "tls-auth-clients": "no",
            }
        if cluster:
            self.bus_port = free_port()
            self._config |= {"cluster-enabled": "yes", "cluster-port": self.bus_port}
        self._config |= config or {}
        login = f":{quote(password, safe='')}@" if password else ""
        self.url = f"{'rediss' if tls else 'redis'}://{login}{HOST}:{self.port}/0"
        self.client = redis.Redis.from_url(
            self.url, socket_timeout=TIMEOUT_S, retry=Retry(NoBackoff(), 0), **self.params
        )

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()

    @property
    def settings(self):
        return {"REDIS_URL": self.url} | ({"REDIS_PARAMS": self.params} if self.params else {})

    def start(self, *, keep_data=True):
        """Start on the same port as before, and wait until the server answers."""
        program = shutil.which("redis-server")
        assert program, "There is no redis-server on PATH. Install one, or run scripts/test."
        data, log = self._path / "data", self._path / "log"
        if not keep_data:
            shutil.rmtree(data)
        data.mkdir(exist_ok=True)
        options = [
            str(word) for name, value in self._config.items() for word in (f"--{name}", value)
        ]
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [program, *self._mode, *options], cwd=data, stdout=output, stderr=output
            )
        deadline_s = time.monotonic() + TIMEOUT_S
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline_s:
                self.kill()
                raise AssertionError(f"Redis did not start. Its log:\n{log.read_text()}")
            time.sleep(0.01)
        return self

    def stop(self):
        self._process.terminate()
        self._process.wait(TIMEOUT_S)
        self.client.connection_pool.disconnect()

    def kill(self):
        self._process.kill()
        self._process.wait()
        self.client.connection_pool.disconnect()

    def restart(self, *, keep_data=True):
        """Crash and come back."""
        self.kill()
        self.start(keep_data=keep_data)

    def freeze(self):
        """Accept connections and answer nothing, until :meth:`thaw`."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    @contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.thaw()

    @contextmanager
    def capture(self):
        """Give a list that fills with every command run, scripts' too, each as a list of bytes."""
        commands, last = [], [b"ECHO", uuid4().hex.encode()]

        def overhear(connection):
            while (command := _parse_monitored(connection.read_response())) != last:
                commands.append(command)

        with self.client.monitor() as monitor:
            listener = threading.Thread(target=overhear, args=[monitor.connection], daemon=True)
            listener.start()
            try:
                yield commands
            finally:
                self.client.execute_command("ECHO", last[1])
                listener.join(TIMEOUT_S)

    def _answers(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False


def form_cluster(nodes):
    """Deal the slots out among servers started with ``cluster=True``, and wait until all agree."""
    for number, node in enumerate(nodes):
        first, end = (SLOTS * n // len(nodes) for n in (number, number + 1))
        node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for other in nodes[:number]:
            node.client.execute_command("CLUSTER", "MEET", HOST, other.port, other.bus_port)
    deadline_s = time.monotonic() + TIMEOUT_S
    while any(node.client.cluster("info")["cluster_state"] != "ok" for node in nodes):
        assert time.monotonic() < deadline_s, "The cluster did not form."
        time.sleep(0.05)
    return nodes


def _parse_monitored(line):
    # redis-py's own parser loses binary arguments.
    words = re.findall(rb'"((?:[^"\\]|\\.)*)"', line)
    return [word.decode("unicode_escape").encode("latin-1") for word in words]


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def _write_certificate(folder):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=Redis for tests")
    now = datetime.now(UTC)
    address = x509.IPAddress(ipaddress.ip_address(HOST))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    certificate_path, key_path = folder / "certificate.pem", folder / "key.pem"
    pem = serialization.Encoding.PEM
    certificate_path.write_bytes(certificate.public_bytes(pem))
    key_path.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return certificate_path, key_path
