"""Failed instruments and awkward payloads, as real gateways send them to a real server."""

import json
import random
import time

import pytest

from tests.support.gateways import BAD, ENCODERS, GOOD, PATHS

MINUTE = 60_000  # ms
GO_ZERO_TIME = -6795364578871345152  # ns: what Telegraf sends for a node that was never good
ON_CHANGE = {"on_change": True, "max_age": "1d"}


class Plant:
    """A sensor with inputs a and b, and the last hour to fill."""

    def __init__(self, http, path):
        self.http, self.path = http, path
        self.start = (time.time_ns() // 10**9 - 3600) * 1000

    def get_time(self, minute):
        return self.start + minute * MINUTE

    def post(self, gateway, body):
        response = self.http.post(PATHS[gateway], content=body, params={"source": self.path})
        assert response.is_success, response.text
        return response.json() if response.content else None

    def send(self, gateway, *rows):
        """Each row is a tag, a minute, a value and whether it is good."""
        timed = [(tag, self.get_time(minute), *rest) for tag, minute, *rest in rows]
        return self.post(gateway, ENCODERS[gateway](timed))

    def post_kepware(self, minute, *values):
        items = [dict(zip(("id", "t", "v", "q"), item, strict=True)) for item in values]
        return self.post(
            "kepware", json.dumps({"timestamp": self.get_time(minute), "values": items})
        )

    def post_line(self, text, minute):
        return self.post("line-protocol", f"{text} {self.get_time(minute)}000000")

    @property
    def described(self):
        return self.http.get(self.path).json()

    def get_input_state(self, name="a"):
        """Return the input's last good value, and whether it is marked bad."""
        health = self.described["health"]["inputs"][name]
        return health["value"], "bad_input" in health["problems"]


@pytest.fixture
def plant(http, create):
    return Plant(http, create(inputs={"a": ON_CHANGE, "b": ON_CHANGE}))


@pytest.mark.slow
@pytest.mark.parametrize("gateway", ENCODERS)
@pytest.mark.parametrize("stamp", [10, 5, 3], ids=["last good", "earlier good", "unseen"])
def test_a_failure_with_an_old_time_counts_once_and_overwrites_nothing(plant, gateway, stamp):
    plant.send(gateway, ("a", 5, 1.0, True), ("a", 10, 2.0, True), ("b", 20, 7.0, True))
    failure = ("a", stamp, 2.0, False)
    plant.send(gateway, failure)
    assert plant.get_input_state() == (2.0, True)
    plant.send(gateway, ("a", 30, 3.0, True))
    counts = plant.described["counts"]
    plant.send(gateway, failure)
    assert (plant.get_input_state(), plant.described["counts"]) == ((3.0, False), counts)
    plant.send(gateway, ("a", 30, 3.0, False))
    assert plant.get_input_state() == (3.0, True)


@pytest.mark.parametrize("gateway", ENCODERS)
def test_a_failure_in_the_batch_of_its_last_good_value_keeps_that_value(plant, gateway):
    batch = [("a", 5, 1.0, True), ("a", 5, 1.0, False)]
    plant.send(gateway, *batch)
    assert plant.get_input_state() == (1.0, True)
    plant.send(gateway, *batch, ("a", 6, 2.0, True))
    plant.send(gateway, *batch)
    assert plant.get_input_state() == (2.0, False)


@pytest.mark.parametrize("gateway", ENCODERS)
def test_a_failure_in_a_backlog_stays_in_the_past(plant, gateway):
    plant.send(gateway, ("a", 30, 3.0, True))
    plant.send(gateway, ("a", 5, 1.0, True), ("a", 6, 1.0, False), ("b", 7, 7.0, True))
    assert plant.get_input_state() == (3.0, False)


def test_kepware_timestamp_zero_is_treated_as_missing(plant):
    plant.post_kepware(5, ("a", plant.get_time(5), 1.0, True))
    for minute in (6, 6, 7):
        plant.post_kepware(minute, ("a", 0, 0, False), ("y", 0, 0, False))
        assert plant.get_input_state() == (1.0, True)
    plant.post_kepware(
        9, ("a", 0, 0, False), ("a", plant.get_time(8), 2.0, True), ("y", 0, 0.4, True)
    )
    assert plant.get_input_state() == (2.0, False)
    [result] = plant.http.get(f"{plant.path}/lab-results").json()["items"]
    assert result["time"] == time.strftime("%FT%TZ", time.gmtime(plant.get_time(9) // 1000))


def test_a_node_that_fails_with_no_value_and_no_time_is_known_by_its_earlier_points(plant):
    node = r"opcua,id=ns\=2;i\=1001"
    plant.post_line(f'{node} a=1,Quality="{GOOD}"', 5)
    assert plant.post("line-protocol", f'{node} Quality="{BAD}" {GO_ZERO_TIME}') is None
    assert plant.get_input_state() == (1.0, True)


@pytest.mark.parametrize(
    "line",
    [
        rf'opcua,id=ns\=2;s\=a Quality="{BAD}"',
        rf'opcua,id=ns\=2;i\=1001,tag=a Quality="{BAD}"',
        "furnace b=2,a_quality=false",
    ],
)
def test_a_failure_with_no_value_field_reaches_its_input(plant, line):
    plant.post_line("furnace a=1", 5)
    plant.post_line(line, 6)
    assert plant.get_input_state() == (1.0, True)


@pytest.mark.parametrize("code", ["0x480", "0xC0"])
def test_a_bare_good_code_is_good(plant, code):
    plant.post_line(f'opcua a=1,Quality="{GOOD}"', 5)
    assert plant.post_line(f'opcua a=1,Quality="{code}"', 5) is None
    assert plant.get_input_state() == (1.0, False)
    plant.post_line(f'opcua a=2,Quality="{code}"', 6)
    assert plant.get_input_state() == (2.0, False)


def test_a_newline_in_a_string_loses_no_point_and_makes_none(plant):
    assert plant.post_line('furnace note="relined\nfurnace b=9\n",a=1.5', 5) is None
    assert (plant.get_input_state("a"), plant.get_input_state("b")) == ((1.5, False), (None, False))


def test_a_backslash_does_not_escape_a_backslash_in_a_name(http, create):
    plant = Plant(http, create(inputs={"a": {"tag": r"C:\ x\,y.t"}, "b": {"tag": r"\\pi\t"}}))
    assert plant.post_line(r"m,path=C:\\ x\\,y t=1,\\pi\t=2", 5) is None
    assert (plant.get_input_state("a"), plant.get_input_state("b")) == ((1.0, False), (2.0, False))


@pytest.mark.parametrize("gateway", ["telegraf", "line-protocol"])
@pytest.mark.parametrize(("line", "code"), [("m a=", "bad_item"), ("m a=1 1767225600", "bad_time")])
def test_a_batch_whose_only_line_is_bad_is_not_sent_again(plant, gateway, line, code):
    assert [item["code"] for item in plant.post(gateway, line)["rejected"]] == [code]


@pytest.mark.parametrize("gateway", ENCODERS)
def test_non_utf8_tag_is_rejected_individually(plant, gateway):
    body = ENCODERS[gateway](
        [("??", plant.get_time(5), 9.0, True), ("a", plant.get_time(5), 1.0, True)]
    )
    receipt = plant.post(gateway, body.replace(b"??", "风温".encode("gbk")))
    [rejection] = receipt["rejected"]
    assert (rejection["index"], receipt["unknown_tags"]) == (0, [])
    assert "not UTF-8" in rejection["reason"]
    assert plant.get_input_state() == (1.0, False)


@pytest.mark.parametrize("seed", range(4))
def test_input_quality_matches_its_node_for_any_batching_and_resending(plant, seed):
    rng = random.Random(seed)
    last_good, failed, batch, batches = ("a", 0, 0.0), False, [("a", 0, 0.0, True)], []
    for minute in range(1, 55):
        if rng.random() < 0.5:
            batch.append(("b", minute, minute, True))
        if rng.random() < 0.5:
            failed = rng.random() < 0.5
            last_good = last_good if failed else ("a", minute, minute)
            batch.append((*last_good, not failed))
        if batch and rng.random() < 0.5:
            batches.append(batch)
            assert plant.send("telegraf", *batch)["corrected"] == 0
            again = plant.send("telegraf", *rng.choice(batches))
            assert (again["accepted"], again["corrected"]) == (0, 0)
            assert plant.get_input_state() == (last_good[2], failed)
            batch = []
