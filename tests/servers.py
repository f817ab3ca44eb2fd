"""A real PostgreSQL, Valkey Cluster and S3 server on loopback, started from the programs on PATH."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

HOST = "127.0.0.1"
SLOTS = 16384


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def wait_until(ready, what, *, tries=2400):
    """Poll a real server, which no fake clock can hurry."""
    for _ in range(tries):
        if ready():
            return
        time.sleep(0.05)
    raise TimeoutError(f"gave up waiting until {what}")


class Postgres:
    """One server, in a locale that does not sort by code point."""

    programs = ("initdb", "postgres", "pg_isready", "pg_basebackup")

    def __init__(self, *, durable=False):
        self.folder = Path(tempfile.mkdtemp(prefix="colonnade-postgres-"))
        (self.port,) = free_ports(1)
        self.password = secrets.token_hex(8)
        self.url = f"postgresql://colonnade:{self.password}@{HOST}:{self.port}/postgres"
        self._durable = durable
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._process = None

    def __enter__(self):
        if self._user:
            shutil.chown(self.folder, self._user)
        (self.folder / "password").write_text(self.password)
        self._launch(
            "initdb --pgdata=data --username=colonnade --pwfile=password --auth=scram-sha-256 --no-sync"
            " --encoding=UTF8 --locale=C --locale-provider=icu --icu-locale=en-US"
        ).wait()
        self.start()
        return self

    def __exit__(self, *_error):
        self.crash()
        shutil.rmtree(self.folder)

    @contextmanager
    def standby(self):
        """A replica that streams from this server."""
        replica = Postgres()
        replica.password = self.password
        replica.url = f"postgresql://colonnade:{self.password}@{HOST}:{replica.port}/postgres"
        if self._user:
            shutil.chown(replica.folder, self._user)
        replica._launch(f"pg_basebackup -d {self.url} -D data -R --checkpoint=fast --no-sync").wait()
        try:
            replica.start()
            yield replica
        finally:
            replica.__exit__()

    def start(self):
        self._process = self._launch(
            f"postgres -D data -h {HOST} -p {self.port} -c unix_socket_directories= -c max_connections=300"
            f" -c fsync={'on' if self._durable else 'off'}"
        )
        wait_until(self._is_ready, "PostgreSQL accepts connections")

    def crash(self):
        """Stop with no checkpoint, so that the next start has to recover from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    @contextmanager
    def frozen(self, pids=None):
        """Stop these of the server's processes, or all, as a machine that hangs does."""
        import psycopg

        if pids is None:
            with psycopg.connect(self.url) as connection:
                others = connection.execute("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")
                pids = [self._process.pid, *(pid for (pid,) in others)]
        with ExitStack() as stack:
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGSTOP)
                    stack.callback(os.kill, pid, signal.SIGCONT)
            yield

    def _is_ready(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"PostgreSQL stopped:\n{(self.folder / 'log').read_text()}")
        return subprocess.run(["pg_isready", "-q", "-h", HOST, "-p", str(self.port)]).returncode == 0

    def _launch(self, command):
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(command.split(), cwd=self.folder, user=self._user, stdout=log, stderr=log)


class PgBouncer:
    """A pooler in transaction mode, whose clients take turns on `size` connections to a server."""

    programs = ("pgbouncer",)

    def __init__(self, server, *, size=2):
        self.folder = Path(tempfile.mkdtemp(prefix="colonnade-pgbouncer-"))
        (self.port,) = free_ports(1)
        self.url = server.url.replace(f":{server.port}/", f":{self.port}/")
        self._server, self._size = server, size

    def __enter__(self):
        (self.folder / "users").write_text(f'"colonnade" "{self._server.password}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host={HOST} port={self._server.port}\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
            f"pool_mode = transaction\ndefault_pool_size = {self._size}\nserver_round_robin = 1\n"
        )
        if user := self._server._user:
            shutil.chown(self.folder, user)
        self._process = subprocess.Popen(["pgbouncer", "-q", "pgbouncer.ini"], cwd=self.folder, user=user)
        wait_until(self._is_ready, "PgBouncer accepts connections")
        return self

    def __exit__(self, *_error):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder)

    def _is_ready(self):
        with socket.socket() as attempt:
            return attempt.connect_ex((HOST, self.port)) == 0


class Valkey:
    """A cluster of primaries with one replica each or, with `primaries=0`, one plain server.

    `VALKEY_SERVER` names another program to run, such as `redis-server`.
    """

    programs = (os.environ.get("VALKEY_SERVER", "valkey-server"),)

    def __init__(self, *, primaries=3, node_timeout_ms=600_000, options=""):
        self.folder = Path(tempfile.mkdtemp(prefix="colonnade-valkey-"))
        count = 2 * primaries or 1
        ports = free_ports(2 * count)
        self.ports = ports[:count]
        self.password = secrets.token_hex(8)
        self.url = f"valkey://:{self.password}@{HOST}:{self.ports[0]}"
        self._primaries = primaries
        self._bus_ports = dict(zip(self.ports, ports[count:], strict=True))
        self._options = f"--cluster-node-timeout {node_timeout_ms} --repl-diskless-sync-delay 0 {options}"
        self._processes = {}

    def __enter__(self):
        try:
            for port in self.ports:
                self.start(port)
            if self._primaries:
                self._form_cluster()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_error):
        for port in list(self._processes):
            self.kill(port)
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, port):
        folder = self.folder / str(port)
        folder.mkdir(exist_ok=True)
        command = f"{self.programs[0]} --bind {HOST} --port {port} --logfile log {self._options}"
        command += f" --requirepass {self.password} --masterauth {self.password}"
        if self._primaries:
            command += f" --cluster-enabled yes --cluster-port {self._bus_ports[port]}"
        self._processes[port] = subprocess.Popen([*command.split(), "--save", ""], cwd=folder)
        wait_until(lambda: self._answers(port), "Valkey accepts connections")

    def kill(self, port):
        process = self._processes.pop(port)
        process.kill()
        process.wait()

    @contextmanager
    def frozen(self, port):
        self._processes[port].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._processes[port].send_signal(signal.SIGCONT)

    def call(self, port, *command):
        """One node's own answer, as the server words it."""
        from valkey import Connection

        connection = Connection(host=HOST, port=port, password=self.password)
        try:
            connection.send_command(*command)
            return connection.read_response()
        finally:
            connection.disconnect()

    def primaries(self):
        return [port for port in self._processes if self.call(port, "ROLE")[0] == b"master"]

    def wait_for_replicas(self):
        """Return once each primary could fail over."""
        self._wait_for_all(lambda info: b"cluster_state:ok" in info, "CLUSTER", "INFO")
        self._wait_for_all(lambda role: role[2] if role[0] == b"master" else role[3] == b"connected", "ROLE")
        self._wait_for_all(lambda nodes: nodes.count(b"slave") == self._primaries, "CLUSTER", "NODES")

    def _answers(self, port):
        from valkey import ValkeyError

        with suppress(ValkeyError):
            return self.call(port, "PING")

    def _form_cluster(self):
        primaries, replicas = self.ports[: self._primaries], self.ports[self._primaries :]
        for index, port in enumerate(primaries):
            first, stop = (SLOTS * edge // len(primaries) for edge in (index, index + 1))
            self.call(port, "CLUSTER", "ADDSLOTSRANGE", first, stop - 1)
        for index, port in enumerate(self.ports):
            self.call(port, "CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for index, port in enumerate(self.ports):
            for other in self.ports[:index]:
                self.call(port, "CLUSTER", "MEET", HOST, other, self._bus_ports[other])
        names = {port: self.call(port, "CLUSTER", "MYID") for port in self.ports}
        self._wait_for_all(lambda nodes: all(name in nodes for name in names.values()), "CLUSTER", "NODES")
        for primary, replica in zip(primaries, replicas, strict=True):
            self.call(replica, "CLUSTER", "REPLICATE", names[primary])
        self.wait_for_replicas()

    def _wait_for_all(self, holds, *command):
        wait_until(lambda: all(holds(self.call(port, *command)) for port in self.ports), "the cluster forms")


def cloud_settings(port, *, secret="made-up"):
    """The environment in which every S3 client talks to this port alone, and looks nowhere for a login."""
    address = f"http://{HOST}:{port}"
    endpoints = ("ENDPOINT", "ENDPOINT_URL", "ENDPOINT_URL_S3", "METADATA_ENDPOINT")
    return {f"AWS_{name}": address for name in endpoints} | {
        "AWS_ACCESS_KEY_ID": "colonnade",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class S3:
    """SeaweedFS, which takes its one login from the environment. A write creates its bucket."""

    programs = ("weed",)
    _parts = ("master", "volume", "filer", "s3")

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="colonnade-s3-"))
        self._ports = free_ports(8)
        self.secret = secrets.token_hex(8)
        self.settings = cloud_settings(self._ports[-2], secret=self.secret)

    def __enter__(self):
        names = [f"{part}.{port}" for part in self._parts for port in ("port", "port.grpc")]
        command = (
            f"weed server -dir=. -ip={HOST} -ip.bind={HOST} -s3.ip.bind={HOST} -master.telemetry=false"
            " -master.peers=none -master.volumeSizeLimitMB=4000 -volume.max=10 -volume.minFreeSpace=1MiB"
            " -s3 -s3.port.iceberg=0 -s3.localSocket=s3.sock -filer.localSocket=filer.sock "
        ) + " ".join(f"-{name}={port}" for name, port in zip(names, self._ports, strict=True))
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                command.split(), cwd=self.folder, env=os.environ | self.settings, stdout=log, stderr=log
            )
        try:
            wait_until(self._takes_a_write, "SeaweedFS takes a write")
            wait_until(self._takes_a_write, "SeaweedFS, which stalls after its first write, takes another")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_error):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
        for part, port in zip(self._parts, self._ports[1::2], strict=True):
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)

    def bucket(self):
        from obstore.store import S3Store

        return S3Store(
            "lake",
            endpoint=self.settings["AWS_ENDPOINT_URL"],
            aws_endpoint_url_s3=self.settings["AWS_ENDPOINT_URL"],
            access_key_id="colonnade",
            secret_access_key=self.secret,
            region="us-east-1",
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def _takes_a_write(self):
        from obstore.exceptions import BaseError

        if self._process.poll() is not None:
            raise RuntimeError(f"SeaweedFS stopped:\n{(self.folder / 'log').read_text()}")
        with suppress(BaseError, FileNotFoundError):
            return self.bucket().put("ready", b"x" * 2000)


class Kafka:
    """librdkafka's mock cluster, which lives in a producer and speaks Kafka's protocol on loopback."""

    def __enter__(self):
        from confluent_kafka import Producer

        settings = {"test.mock.num.brokers": 1, "enable.metrics.push": False, "log_level": 0, "linger.ms": 0}
        self._producer = Producer(settings)
        (broker,) = self._producer.list_topics(timeout=60).brokers.values()
        assert broker.host == HOST
        self.servers = f"{HOST}:{broker.port}"
        return self

    def __exit__(self, *_error):
        self.stop()

    def stop(self):
        self._producer = None

    def send(self, topic, values, *, partition=None):
        """A topic has four partitions, which take turns unless one is named."""
        for number, value in enumerate(values):
            value = json.dumps(value) if isinstance(value, dict) else value
            self._producer.produce(topic, value, partition=number % 4 if partition is None else partition)
        assert self._producer.flush(60) == 0
