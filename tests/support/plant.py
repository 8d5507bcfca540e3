"""A plant's systems on loopback: an OPC UA server, a PostgreSQL LIMS, and `tapcast connect`."""

import glob
import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg
from prometheus_client.parser import text_string_to_metric_families

from tests.support.data import ROOT, find_program, skip_or_fail
from tests.support.server import TAPCAST, Program, find_free_port, run_tapcast, wait_until

NODE_OPCUA = ROOT / "tests" / "node-opcua"


@contextmanager
def pause_process(process):
    """Suspend `process` with SIGSTOP during the block, leaving its connections open."""
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


class OpcUaServer(Program):
    """A node-opcua server. The node called NAME has the id ns=2;s=NAME."""

    def __init__(self, directory):
        if not (NODE_OPCUA / "node_modules").exists():
            skip_or_fail("node-opcua is not installed: npm install --prefix tests/node-opcua")
        self.directory, self.port = Path(directory), find_free_port()
        self.endpoint = f"opc.tcp://127.0.0.1:{self.port}"

    def start(self):
        command = [find_program("node"), NODE_OPCUA / "server.js", str(self.port), self.directory]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(command, text=True, **pipes)
        self._read_response()

    def __call__(self, command, arguments):
        print(json.dumps([command, arguments]), file=self.process.stdin, flush=True)
        return self._read_response()

    def _read_response(self):
        logged = []
        for line in self.process.stdout:
            if line.startswith("answer "):
                return json.loads(line.removeprefix("answer "))
            logged.append(line)
        raise AssertionError("".join(logged))

    def add(self, *names, **options):
        """Add nodes. The `history` option is the number of values that a node keeps."""
        self("add", [{"name": name, **options} for name in names])

    def add_outputs(self, prefix, **types):
        """Add writable nodes, and return their ids by key, for [opcua.write.SENSOR]."""
        types = {"quality": "Int16", "heartbeat": "UInt16", **types}
        for key, kind in types.items():
            self.add(f"{prefix}.{key}", type=kind, writable=True)
        return {key: f"ns=2;s={prefix}.{key}" for key in types}

    def add_trusted_certificate(self, certificate):
        """Trust `certificate`, and clear the server's rejected certificates."""
        shutil.copy(certificate, self.directory / "pki" / "trusted" / "certs")
        for rejected_file in (self.directory / "pki" / "rejected").iterdir():
            rejected_file.unlink()


class Postgres(Program):
    """The user `lims` has the password below; `admin` needs none."""

    PASSWORD = "p@ss-of-lims"

    def __init__(self):
        on_debian = os.pathsep.join(glob.glob("/usr/lib/postgresql/*/bin"))  # noqa: PTH207
        self._bin = Path(shutil.which("initdb", path=on_debian) or find_program("initdb")).parent
        self.port, self._directory = (
            find_free_port(),
            tempfile.TemporaryDirectory(prefix="tapcast-pg-"),
        )
        self.url = f"postgresql+psycopg://lims@127.0.0.1:{self.port}/postgres"
        self._data = Path(self._directory.name)
        self._user = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to be root
        if self._user:
            shutil.chown(self._data, "postgres")
        initdb = [self._bin / "initdb", "--no-sync", "-U", "admin", "-E", "UTF8", "--locale=C", "."]
        subprocess.run(initdb, check=True, capture_output=True, cwd=self._data, **self._user)
        rules = "host all admin 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (self._data / "pg_hba.conf").write_text(rules)

    def start(self):
        command = [self._bin / "postgres", "-D", ".", "-h", "127.0.0.1", "-p", str(self.port)]
        command += ["-k", "", "-F", "-c", "timezone=UTC", "-c", "dynamic_shared_memory_type=mmap"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

        def is_ready():
            if not self.process or self.process.poll() is not None:  # a killed one may linger
                self.process = subprocess.Popen(command, cwd=self._data, **quiet, **self._user)
            with suppress(psycopg.OperationalError):
                return self("select 1")

        wait_until(is_ready, "PostgreSQL")
        with suppress(psycopg.errors.DuplicateObject):
            self(f"create user lims superuser password '{self.PASSWORD}'")

    def __call__(self, statement, rows=None):
        address = {"host": "127.0.0.1", "port": self.port, "user": "admin", "dbname": "postgres"}
        with psycopg.connect(**address) as connection, connection.cursor() as cursor:
            cursor.executemany(statement, rows) if rows is not None else cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def kill(self):
        children = psutil.Process(self.process.pid).children() if self.process else []
        super().kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGQUIT)  # so that it frees its shared memory
        self.process.wait()
        self._directory.cleanup()


def format_toml(config):
    """Format `config` as TOML: top-level keys and arrays of tables, with the rest inline."""

    def format_value(value):
        if isinstance(value, dict):
            return f"{{{', '.join(format_pairs(value))}}}"
        return json.dumps(value, ensure_ascii=False)

    def format_pairs(table):
        return [f"{format_value(key)} = {format_value(value)}" for key, value in table.items()]

    lines = format_pairs(
        {key: value for key, value in config.items() if not isinstance(value, list)}
    )
    for key, tables in config.items():
        for table in tables if isinstance(tables, list) else ():
            lines += [f"[[{key}]]", *format_pairs(table)]
    return "\n".join([*lines, ""])


class Connector(Program):
    def __init__(self, directory, url, env=None, **config):
        self.file, self.state = Path(directory, "plant.toml"), Path(directory, "plant.state")
        self.file.write_text(format_toml(config), "utf-8")
        self._log, self._port = Path(directory, "connect.log"), find_free_port()
        self._arguments = ["connect", self.file, "--url", url]
        self._env = {**os.environ, **(env or {})}

    def check(self):
        return run_tapcast(*self._arguments, "--check", env=self._env)

    def start(self):
        command = [TAPCAST, *self._arguments, "--metrics", str(self._port)]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self._env)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log

    @property
    def log(self):
        return self._log.read_text()

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log, f"{text!r} in the log")

    def get_metric(self, name, **labels):
        """Return the sum of the matching series, or None if there is none yet."""
        assert self.process.poll() is None, self.log
        try:
            page = httpx.get(f"http://127.0.0.1:{self._port}", trust_env=False, timeout=60).text
        except httpx.TransportError:
            return None
        values = [
            sample.value
            for family in text_string_to_metric_families(page)
            for sample in family.samples
            if sample.name == f"tapcast_connect_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def __exit__(self, failure, *_):
        self.kill()
        print(self.log if failure else "", end="")
        assert failure or "Traceback" not in self.log, self.log
