import signal
import socket

import pytest

from tests.support.demo import FURNACE, run_demo
from tests.support.server import run_tapcast, wait_until


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGHUP])
def test_the_demo_streams_and_leaves_nothing_behind(tmp_path, stop):
    directories = dict.fromkeys(["HOME", "TMPDIR", "XDG_DATA_HOME"], str(tmp_path))
    real_service = {"TAPCAST_STORE": f"sqlite:///{tmp_path}/real.db", "TAPCAST_ADMIN_TOKEN": "real"}
    with run_demo(env=directories | real_service, cwd=tmp_path) as demo:
        before = demo.http.get(FURNACE).json()
        assert before["skill"]["si"]["verdict"] == "better"
        wait_until(lambda: demo.http.get(FURNACE).json()["counts"] != before["counts"], "more data")
        demo.process.send_signal(stop)
        assert demo.process.wait(60) == 0
        assert "simulated" in demo.log
        assert "Traceback" not in demo.log
    assert list(tmp_path.iterdir()) == []


def test_demo_sends_nothing_to_another_process_on_its_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        ran = run_tapcast("demo", "--port", port)
        assert (ran.returncode, ran.stdout) == (2, "")
        assert f"cannot listen on port {port}" in ran.stderr
        holder.setblocking(False)
        with pytest.raises(BlockingIOError):
            holder.accept()
