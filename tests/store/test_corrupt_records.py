"""One corrupt block of audit records must not prevent a backup."""

import httpx
import pytest

from tapcast import Client
from tapcast.errors import BadInputError, ConflictError
from tapcast.store.base import OPEN_END, OPEN_START, RowKey
from tapcast.store.blocks import from_block
from tests.support.runtime import make_rows, start_runtime
from tests.support.server import run_tapcast, start_server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """A server whose first block of results is corrupt. `sound` counts the other results."""
    file = tmp_path_factory.mktemp("store") / "tapcast.db"
    with start_runtime(f"sqlite:///{file}") as runtime:
        runtime.create()
        runtime.feed(make_rows(0, 3000))
        runtime.retention.run_sweep(expire=False)
        blocks = runtime.store.read_rows("bf1", "result+", RowKey(OPEN_START, ""), OPEN_END, 9)
        assert len(blocks) > 1
        runtime.store.swap_rows("bf1", blocks[:1], [blocks[0]._replace(body=blocks[0].body[:-1])])
    with start_server(f"sqlite:///{file}", env={"TAPCAST_RETENTION_DAYS": "36500"}) as server:
        server.sound = sum(len(from_block(block)) for block in blocks[1:])
        yield server


def test_export_reports_corruption_and_the_workaround(service, tmp_path):
    message = "block of result records.*--skip-damaged"
    with Client(service.url) as client, pytest.raises(ConflictError, match=message):
        client.export("bf1", tmp_path / "export")
    assert not list(tmp_path.iterdir())


def test_export_truncated_by_corruption_cannot_be_restored(service, tmp_path):
    with (
        (tmp_path / "export").open("wb") as file,
        service.http.stream("GET", "/v1/sensors/bf1/export") as response,
        pytest.raises(httpx.RemoteProtocolError),
    ):
        file.writelines(response.iter_bytes())
    with Client(service.url) as client, pytest.raises(BadInputError, match="--skip-damaged"):
        client.restore(tmp_path / "export", name="part")


def test_export_can_skip_only_the_corrupt_records(service, tmp_path):
    done = run_tapcast("export", "bf1", tmp_path / "export", "--skip-damaged", "--url", service.url)
    assert done.returncode == 0, done.stderr
    assert "were skipped" in service.log
    with Client(service.url) as client:
        client.restore(tmp_path / "export", name="copy")
        assert len(list(client.lab_results("copy"))) == service.sound
        assert client.sensor("copy")["counts"] == client.sensor("bf1")["counts"]
