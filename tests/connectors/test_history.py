"""A gap is filled from a real server's history. The spool shows what would be sent."""

import asyncio
import time

import pytest

from tapcast.connectors.config import OpcUaConfig
from tapcast.connectors.forwarder import Forwarder
from tapcast.connectors.monitoring import Monitor
from tapcast.connectors.opcua.reader import TagReader
from tapcast.connectors.opcua.session import open_session
from tapcast.connectors.spool import Spool
from tapcast.connectors.tag_uses import TagUse

HISTORY_SIZES = {
    "moving": 100,
    "steady": 100,
    "forgetful": 2,
    "unrecorded": 0,
}  # values in each history


def read_once(opcua, forwarder, directory):
    """Connect until the tags are live, and return each tag's values by time in seconds."""
    nodes = {tag: f"ns=2;s=H.{tag}" for tag in HISTORY_SIZES}
    config = OpcUaConfig(endpoint=opcua.endpoint, security="none", read=nodes, renew="1min")

    async def read():
        reader = TagReader(config, forwarder, Monitor())
        async with open_session(config, directory) as client:
            reading = asyncio.create_task(reader.run(client))
            while not (reader.is_live or reading.done()):
                await asyncio.sleep(0.02)
            assert reading.cancel()

    asyncio.run(read())
    [values] = (batch := forwarder.spool.read_oldest_batch()).values.values()
    forwarder.spool.remove_through(batch.last_id)
    assert values == sorted(values, key=lambda item: item.time)
    return {tag: {t // 10**6: v for name, t, v in values if name == tag} for tag in HISTORY_SIZES}


@pytest.mark.slow
def test_tag_is_renewed_through_a_gap_only_if_its_history_is_constant(opcua, tmp_path):
    minutes = [int(time.time()) - 60 * ago for ago in range(6, 0, -1)]
    for tag, retained in HISTORY_SIZES.items():
        opcua.add(f"H.{tag}", history=retained)
    opcua("set", [[f"H.{tag}", 0.0, 1000 * minutes[0]] for tag in HISTORY_SIZES])
    monitor = Monitor()
    forwarder = Forwarder(
        None, Spool(tmp_path / "spool.db", 1 << 20, monitor), HISTORY_SIZES, monitor
    )
    forwarder.tag_uses = {tag: TagUse(["bf1"]) for tag in HISTORY_SIZES}
    forwarder.first_attempt_done.set()
    assert read_once(opcua, forwarder, tmp_path) == {
        tag: {minutes[0]: 0.0} for tag in HISTORY_SIZES
    }

    changes = {minute: float(number) for number, minute in enumerate(minutes) if number}
    for tag in HISTORY_SIZES.keys() - {"steady"}:
        opcua("set", [[f"H.{tag}", value, 1000 * minute] for minute, value in changes.items()])
    sent = read_once(opcua, forwarder, tmp_path)
    assert sent["moving"] == changes
    assert sent["steady"].items() >= dict.fromkeys(minutes[1:4], 0.0).items()
    assert sent["forgetful"] == {minutes[4]: 4.0, minutes[5]: 5.0}
    assert sent["unrecorded"] == {minutes[5]: 5.0}
