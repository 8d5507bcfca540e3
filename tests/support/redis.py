"""Real Redis servers on free loopback ports: standalone, behind Sentinel, or a Cluster."""

import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.data import find_program
from tests.support.server import find_free_port, wait_until

DURABLE = {"appendonly": "yes", "appendfsync": "always", "save": '""'}


class RedisServer:
    """A Redis process. `settings` are redis.conf keys, with underscores for hyphens."""

    def __init__(self, lines=None, executable="redis-server", **settings):
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._executable = find_program(executable)
        self._directory = tempfile.TemporaryDirectory(prefix="tapcast-redis-")
        self.directory = Path(self._directory.name)
        if lines is None:
            lines = [
                f"{key.replace('_', '-')} {text}" for key, text in (DURABLE | settings).items()
            ]
        base_settings = [
            f"port {self.port}",
            "bind 127.0.0.1",
            f"dir {self.directory}",
            "logfile log",
        ]
        (self.directory / "redis.conf").write_text("\n".join([*base_settings, *lines, ""]))
        self.client = redis.Redis(
            "127.0.0.1",
            self.port,
            password=settings.get("requirepass"),
            protocol=2,
            retry=Retry(NoBackoff(), 1),
        )

    def start(self, *options):
        self.process = subprocess.Popen([self._executable, self.directory / "redis.conf", *options])
        wait_until(self._is_ready, "Redis to start")

    def _is_ready(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        try:
            return self.client.ping() and self.client.info()["process_id"] == self.process.pid
        except redis.ConnectionError:
            return False

    def kill(self):
        """Send SIGKILL. `start` restarts the server with the same port and files."""
        self.process.kill()
        self.process.wait()

    @contextmanager
    def simulate_down(self):
        self.kill()
        yield
        self.start()

    @contextmanager
    def simulate_hung(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def simulate_full(self):
        self.client.config_set("maxmemory", 1)
        yield
        self.client.config_set("maxmemory", 0)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()
        self._directory.cleanup()


class ServerGroup(ExitStack):
    """Several servers that stop together."""

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self


def _join_addresses(servers):
    return ",".join(f"127.0.0.1:{server.port}" for server in servers)


class RedisCluster(ServerGroup):
    def _start(self):
        buses = [find_free_port() for _ in range(3)]
        self.nodes = [
            self.enter_context(RedisServer(cluster_enabled="yes", cluster_port=bus))
            for bus in buses
        ]
        self.url = f"redis+cluster://{_join_addresses(self.nodes)}"
        for number, node in enumerate(self.nodes):
            first, last = number * 16384 // 3, (number + 1) * 16384 // 3 - 1
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, last)
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for node in self.nodes[1:]:
            node.client.execute_command(
                "CLUSTER", "MEET", "127.0.0.1", self.nodes[0].port, buses[0]
            )
        wait_until(self._is_formed, "the Cluster to form")

    def _is_formed(self):
        states = (node.client.execute_command("CLUSTER INFO") for node in self.nodes)
        return all(state["cluster_state"] == "ok" for state in states)


class RedisReplicated(ServerGroup):
    """A master and its replicas, without automatic failover."""

    def __init__(self, replicas=1, **settings):
        super().__init__()
        self._count = replicas
        self._settings = {"repl_diskless_sync_delay": 0, **settings}

    def _start(self):
        self.master = self.enter_context(RedisServer(**self._settings))
        replica_settings = {"replicaof": f"127.0.0.1 {self.master.port}", **self._settings}
        self.replicas = [
            self.enter_context(RedisServer(**replica_settings)) for _ in range(self._count)
        ]
        self.url = self.master.url
        self.wait_until_synced()

    def wait_until_synced(self):
        def is_synced():
            self._refresh_master()
            with suppress(redis.RedisError), self.master.client.pipeline(False) as batch:
                return batch.incr("level").wait(self._count, 100).execute()[1] == self._count

        wait_until(is_synced, "the replicas to catch up")

    def _refresh_master(self):
        """Find the current master, as Sentinels may fail over spuriously on a busy machine."""
        nodes = [self.master, *self.replicas]
        with suppress(redis.RedisError):
            masters = [node for node in nodes if node.client.info()["role"] == "master"]
            if len(masters) == 1:
                self.master = masters[0]
                self.replicas = [node for node in nodes if node is not self.master]

    def disconnect_replica(self, replica):
        """Stop replication to `replica`, which keeps the data that it already has."""
        replica.client.config_set("masterauth", "not the master's")
        replica.client.client_kill_filter(_type="master")

    def reconnect_replica(self, replica):
        replica.client.config_set("masterauth", "")


class RedisSentinel(RedisReplicated):
    """A replicated Redis with three Sentinels, which fail over after `down_after_ms`."""

    def __init__(self, replicas=1, down_after_ms=2000, **settings):
        super().__init__(replicas, **settings)
        self._down_after_ms = down_after_ms

    def _start(self):
        super()._start()
        lines = [
            f"sentinel monitor plant 127.0.0.1 {self.master.port} 2",
            f"sentinel down-after-milliseconds plant {self._down_after_ms}",
            f"sentinel failover-timeout plant {2 * self._down_after_ms}",
        ]
        self.sentinels = [
            self.enter_context(RedisServer(lines, "redis-sentinel")) for _ in range(3)
        ]
        self.url = f"redis+sentinel://{_join_addresses(self.sentinels)}/plant"

    def wait_until_monitoring(self):
        def is_monitoring(sentinel):
            self._refresh_master()
            master = sentinel.client.sentinel_master("plant")
            replicas = sentinel.client.sentinel_slaves("plant")
            return (
                (master["num-other-sentinels"], master["port"]) == (2, self.master.port)
                and master["flags"] == "master"
                and [member["flags"] for member in replicas] == ["slave"] * self._count
            )

        wait_until(lambda: all(map(is_monitoring, self.sentinels)), "the Sentinels to agree")

    def fail_over(self):
        """Kill the master, wait until a replica is promoted, and return the old master."""

        def find_promoted():
            ports = {member.client.sentinel_master("plant")["port"] for member in self.sentinels}
            return [replica for replica in self.replicas if {replica.port} == ports]

        old_master = self.master
        old_master.kill()
        (self.master,) = wait_until(find_promoted, "the failover")
        self.replicas = [
            member for member in (*self.replicas, old_master) if member is not self.master
        ]
        return old_master

    def restart_as_replica(self, node):
        """Restart `node` as a replica at once, which the Sentinels would take 8 s to do."""
        node.start("--replicaof", "127.0.0.1", str(self.master.port))


class ReplyDropper:
    """A TCP proxy that drops the replies to the next `to_drop` successful writes.

    New connections go to `server`, as they do behind a managed service's single address.
    """

    def __init__(self, server):
        self.server = server
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self.to_drop = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self.server.port))
                drop_reply = threading.Event()
                for pump in (self._forward_requests, self._forward_replies):
                    threading.Thread(
                        target=pump, args=(client, server, drop_reply), daemon=True
                    ).start()

    def _forward_requests(self, client, server, drop_reply):
        with suppress(OSError), server:
            while data := client.recv(1 << 16):
                if self.to_drop and b"XADD" in data:
                    self.to_drop -= 1
                    drop_reply.set()
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _forward_replies(self, client, server, drop_reply):
        with suppress(OSError), client:
            while (data := server.recv(1 << 16)) and not drop_reply.is_set():
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.close()
