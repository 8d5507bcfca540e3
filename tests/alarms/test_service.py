"""A real server, a real webhook and a real mail server."""

import re
import signal
import subprocess
import sys

import pytest
import requests

from tapcast.api.config import read_config, read_receivers
from tapcast.client import Client
from tapcast.errors import BadInputError, NotFoundError
from tapcast.runtime.notifications.receivers import Receiver, ReceiverSettings
from tapcast.runtime.runtime import read_wall_clock
from tests.support.alarm_harness import SPEC, generate_history
from tests.support.manual import find_code_blocks
from tests.support.receiver import SECRET, Inbox
from tests.support.server import start_server, wait_until

pytestmark = pytest.mark.slow

PROMPT = SPEC | {"alarms": {"on_delay": "1s"}, "timezone": "Asia/Shanghai"}


def get_notification_ids(notifications):
    return [
        re.search(r"\S+-\d+-[a-z]+", item["message"].split("：")[-1])[0] for item in notifications
    ]


def get_metric(server, series):
    match = re.search(
        rf"^tapcast_{re.escape(series)} (\S+)", server.http.get("/metrics").text, re.M
    )
    return match and float(match[1])


def wait_for_metric(server, series, value):
    """Poll, because a scrape skips a sensor that is busy, such as when logging a delivery."""
    wait_until(lambda: get_metric(server, series) == value, f"{series} to be {value}")


@pytest.fixture
def plant(tmp_path):
    with Inbox("webhook", tmp_path) as hook, Inbox("smtp", tmp_path) as mail:
        (tmp_path / "tapcast.toml").write_text(
            '[[notify]]\nurl = {env = "HOOK"}\n'
            f'[[notify]]\nurl = "{mail.url}"\nlanguage = "zh"\nsensors = ["bf1"]'
        )
        args = ["--config", tmp_path / "tapcast.toml", "--log-level", "debug"]
        env = {"HOOK": hook.url, "TAPCAST_IDLE_SECONDS": "0.5", "no_proxy": "127.0.0.1"}
        with (
            start_server(f"sqlite:///{tmp_path}/t.db", env=env, args=args) as server,
            Client(server.url) as client,
        ):
            yield server, client, hook, mail
            displayed = server.log + server.http.get("/metrics").text
            assert not re.search(rf"{SECRET}|:{hook.port}|:{mail.port}|Traceback", displayed)


def test_breach_is_notified_acknowledged_and_cleared(plant):
    server, client, hook, mail = plant
    client.put_sensor("bf1", PROMPT)
    client.send_readings("bf1", generate_history(read_wall_clock()))
    client.send_readings("bf1", [{"values": {"a": 6.5, "b": 6.5}}])
    (told,), (mailed,) = hook.wait_for(1), mail.wait_for(1)
    (alarm,) = client.alarms()
    assert (told["title"], mailed["title"]) == ("Alarm: bf1, y high", "报警: bf1, y 偏高")
    assert alarm["message"].startswith("y is likely to be above its limit of 12 % now: ")
    assert alarm["message"] in told["message"] and "+08:00" in told["message"]
    assert "高于上限" in mailed["message"]
    wait_for_metric(server, 'alarm{kind="limit_high",sensor="bf1",target="y"}', 1)
    assert get_metric(server, 'limit{sensor="bf1",side="high",target="y"}') == 12
    chance = 'limit_probability_ratio{horizon="0s",sensor="bf1",side="high",target="y"}'
    assert get_metric(server, chance) > 0.5

    with pytest.raises(BadInputError, match="needs a name"):
        client.acknowledge(alarm["id"])
    for unknown in ("bf1-1", "bf2-1", "bf1"):
        with pytest.raises(NotFoundError):
            client.acknowledge(unknown, by="甲班")
    seen = client.acknowledge(alarm["id"], by="甲班", note="less coal")
    assert (seen["acknowledged_by"], seen["state"]) == ("甲班", "standing")
    assert client.acknowledge(alarm["id"], by="乙班") == seen == client.alarms("bf1")[0]
    wait_for_metric(server, 'alarms_unacknowledged{sensor="bf1"}', 0)

    client.send_readings("bf1", [{"values": {"a": 5, "b": 5}}])
    expected = [f"{alarm['id']}-raised", f"{alarm['id']}-cleared"]
    assert (
        get_notification_ids(hook.wait_for(2)) == get_notification_ids(mail.wait_for(2)) == expected
    )
    assert server.http.get("/v1/alarms?state=standing").json() == {"alarms": []}
    changes = server.http.get("/v1/sensors/bf1/changes").json()["items"]
    assert [(item["change"], item.get("by")) for item in changes if "alarm" in item] == [
        ("alarm raised", None),
        ("alarm acknowledged", "甲班"),
        ("alarm cleared", None),
    ]


def test_notifications_survive_receiver_hang_receiver_outage_and_service_kill(plant):
    server, client, hook, mail = plant
    hook.process.send_signal(signal.SIGSTOP)
    client.put_sensor("bf1", SPEC | {"alarms": {"on_delay": "0s"}})
    client.send_readings("bf1", generate_history(read_wall_clock()))
    for value in (14, 10):
        client.send_lab_results("bf1", [{"values": {"y": value}}])
    expected = get_notification_ids(mail.wait_for(2))
    hook.kill()
    wait_for_metric(server, 'notices_waiting{receiver="1"}', 2)
    wait_for_metric(server, 'notices_total{outcome="sent",receiver="2"}', 2)
    before = client.alarms()
    server.kill()
    server.start()
    hook.start()
    assert get_notification_ids(hook.wait_for(2)) == expected
    assert set(get_notification_ids(mail.notifications)) == set(expected)
    assert client.alarms() == before


def test_a_silent_sensor_that_has_left_memory_raises_its_alarm(plant):
    server, client, hook, mail = plant
    brief = {name: {"max_age": "3s"} for name in "ab"}
    client.put_sensor("bf2", PROMPT | {"inputs": brief})
    client.send_readings("bf2", generate_history(read_wall_clock()))
    assert hook.wait_for(1)[0]["title"] == "Alarm: bf2, no readings"
    wait_for_metric(server, "resident_sensors", 0)
    # The e-mail receiver lists only bf1. Once its backlog is empty, it has had all it will get.
    client.put_sensor("bf1", SPEC | {"targets": {"y": {"limit_high": 1}}})
    client.send_lab_results("bf1", [{"values": {"y": 2}}])
    mail.wait_for(1)
    wait_for_metric(server, 'notices_waiting{receiver="2"}', 0)
    sensor_names = [item.partition("-")[0] for item in get_notification_ids(mail.notifications)]
    assert sensor_names == ["bf1"]


def test_users_text_stays_text(plant):
    _, client, hook, mail = plant
    name = "<b>{y}</b>\r\nBcc: x@plant.test"
    client.put_sensor("bf1", SPEC | {"targets": {name: {"limit_high": 1}}})
    client.send_lab_results("bf1", [{"values": {name: 2}}])
    (told,), (mailed,) = hook.wait_for(1), mail.wait_for(1)
    assert told["message"].startswith("<b>{y}</b>  Bcc: x@plant.test is above")
    assert mailed["form"] == "plain" or "<b>" not in mailed["message"]
    assert "Bcc" not in mailed["headers"] and len(mailed["to"]) == 1


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (f'[[notify]]\nurl = "http://127.0.0.1/{SECRET}"', "number 1: url: .*json://"),
        (f'[[notify]]\nurl = "dingtalk://{SECRET}!"', "number 1: url"),
        (f'[[notify]]\nuri = "json://127.0.0.1/{SECRET}"', "uri: unknown key"),
        (f'[notify]\nurl = "json://127.0.0.1/{SECRET}"', "two brackets"),
        (f'[[notify]]\nurl = "json://127.0.0.1/{SECRET}"\n' * 2, "duplicates that of receiver 1"),
        ('[[notify]]\nurl = "json://127.0.0.1"\nlanguage = "de"', "language"),
        ('[[notify]]\nurl = "json://127.0.0.1"\nsensors = "bf1"', "sensors"),
        ('[[notify]]\nurl = {env = "TAPCAST_NO_SUCH"}', "TAPCAST_NO_SUCH is not set"),
    ],
)
def test_a_fault_in_a_receiver_is_named_without_its_address(tmp_path, caplog, content, fault):
    (tmp_path / "t.toml").write_text(content)
    with pytest.raises(BadInputError, match=fault) as rejection:
        read_receivers(tmp_path / "t.toml")
    assert SECRET not in str(rejection.value) + caplog.text


def test_the_manuals_example_and_kinds_of_address_are_accepted(tmp_path):
    """Nothing is sent."""
    token = "abcdef0123456789"
    urls = [f"workflows://plant.test/{token}/{token}", f"dingtalk://{token}@{token}"]
    urls += [f"wecombot://{token}", f"feishu://{token}"]
    urls += ["mailtos://user:word@plant.test?smtp=mail.plant.test&to=shift@plant.test"]
    more = "".join(f'[[notify]]\nurl = "{url}"\n' for url in urls)
    (tmp_path / "t.toml").write_text(find_code_blocks("alarms.md", "toml")[0] + more)
    assert list(read_config(tmp_path / "t.toml")) == ["bf1"]
    assert len(read_receivers(tmp_path / "t.toml")) == 6


@pytest.mark.parametrize("start", ["workflows://plant.test/id/", "wecombot://", "feishu://"])
def test_a_name_is_no_link_or_mention_in_a_chat(monkeypatch, start):
    """These services are not reached: the request is caught before it is sent."""
    bodies, taken = [], requests.Response()
    taken.status_code, taken._content = 200, b'{"errcode": 0, "code": 0}'
    monkeypatch.setattr(
        requests.Session, "send", lambda _, request, **__: bodies.append(request.body) or taken
    )
    name = '[y](page) <at user_id="all">'
    receiver = Receiver(ReceiverSettings(url=f"{start}abcdef0123456789"), 1)
    assert receiver.send(name, name, is_cleared=False)
    assert not re.search(r"\[y|<at|github", str(bodies))
    assert "user" in str(bodies)


def test_apprise_is_not_imported_without_a_receiver():
    check = "import sys, tapcast.cli, tapcast.api.app; assert 'apprise' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
