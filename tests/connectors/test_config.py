import subprocess
import sys

import pytest

from tapcast.connectors import config_file
from tapcast.connectors.config_file import read_config
from tapcast.errors import BadInputError
from tests.support.manual import find_code_blocks

SERVER = '[[opcua]]\nendpoint = "opc.tcp://localhost"\nread = {a = "ns=2;s=A"}\n'
WRITE = '[opcua.write.bf1]\nquality = "ns=2;s=Q"\nheartbeat = "ns=2;s=H"\n'
LIMS = '[[sql]]\nsensor = "bf1"\nquery = "select :since"\n'


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "plant.toml").write_text(text, encoding)
        return read_config(tmp_path / "plant.toml")

    return read


def test_the_manuals_example_is_read(read, monkeypatch):
    monkeypatch.setenv("LIMS_PASSWORD", "hunter2")
    example = read(find_code_blocks("connect.md", "toml")[0], "utf-8-sig")
    assert example.opcua[0].security == "sign-and-encrypt"
    assert example.sql[0].password.get_secret_value() == "hunter2"
    assert "hunter2" not in repr(example)


def test_a_tag_may_have_dots(read):
    [server] = read(SERVER.replace("{a =", "{BF1.PLC.Temp =")).opcua
    assert (server.read, server.address) == ({"BF1.PLC.Temp": "ns=2;s=A"}, "127.0.0.1:4840")


def test_a_secret_comes_from_a_file_beside_the_configuration(read, tmp_path):
    (tmp_path / "lims.txt").write_bytes(b"\xef\xbb\xbfsqlite:///x \r\n")
    [source] = read(LIMS + 'url = {file = "lims.txt"}').sql
    assert source.url.get_secret_value() == "sqlite:///x "


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"no \[\[opcua\]\] or"),
        ("[opcua]", "double brackets"),
        (SERVER + 'securty = "none"', "unknown key 'securty'; did you mean 'security'"),
        (SERVER + 'security = "off"', "'sign-and-encrypt', 'sign' or 'none'"),
        (SERVER.replace("opc.tcp", "http"), "the form opc.tcp://"),
        (SERVER.replace("//", "//me:hunter2@"), "username and password"),
        (SERVER.replace("ns=2;s=A", "BF1.Temp"), "read.a: 'BF1.Temp' is not a node id"),
        (SERVER + 'certificate = "own.der"', "must be given together"),
        (SERVER + '[opcua.write.bf1]\nsi_value = "i=1"', "needs a heartbeat node and a quality"),
        (SERVER + WRITE.replace("quality", "si_value"), "si_value needs a quality node"),
        (SERVER + WRITE.replace("quality", "s_quality") + 'si_value = "i=1"', "needs a quality"),
        (
            SERVER + WRITE + 'si_value = "ns=02;s=A"',
            "is also read.a; a prediction would become its own input",
        ),
        (SERVER + WRITE + 'si_value = "ns=2;s=Q"', "each needs a node of its own"),
        (
            SERVER.replace("localhost", "127.0.0.1:4840").replace("s=A", "s=Q") + SERVER + WRITE,
            "is also read.a",
        ),
        (LIMS + 'url = {env = "NO_SUCH_NAME"}', "the variable NO_SUCH_NAME is not set"),
        (LIMS + 'url = {file = "absent"}', "absent: No such file"),
        (LIMS + 'url = ["hunter2"]', "must be text"),
        (LIMS.replace(":since", "1") + 'url = "hunter2"', "must use :since"),
        (LIMS + 'url = "hunter2"\ntimezone = "Asia/Shangai"', "did you mean 'Asia/Shanghai'"),
        (LIMS + 'url = "hunter2"\nstart = 2026-01-01', "with its offset"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause_and_no_secret(read, text, message):
    with pytest.raises(BadInputError, match=message) as raised:
        read(text)
    assert "hunter2" not in str(raised.value)


def test_a_missing_extra_gives_the_install_command(read, monkeypatch):
    monkeypatch.setattr(config_file, "find_spec", lambda name: None)
    with pytest.raises(BadInputError, match=r'pip install "\.\[opcua\]"'):
        read(SERVER)


def test_help_loads_no_library_of_the_connector():
    code = "import sys, tapcast.cli.connect; print({'asyncua', 'sqlalchemy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
