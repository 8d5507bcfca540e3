import random

import pytest

from tapcast.connectors.monitoring import Monitor
from tapcast.connectors.spool import Spool, TagValue
from tapcast.errors import ConflictError


def drain(spool):
    values = []
    while batch := spool.read_oldest_batch():
        values += batch.values["plc"]
        spool.remove_through(batch.last_id)
    return values


@pytest.mark.slow
def test_values_and_checkpoints_persist_in_order(tmp_path):
    values = [TagValue("温度", time, None if time % 7 else time / 3) for time in range(12_000)]
    spool = Spool(tmp_path / "spool.db", 1 << 20, Monitor())
    spool.append("plc", values[:11_000], {"温度": [1, 2]})
    spool.append("plc", values[11_000:], {"温度": [3, 4]})
    with pytest.raises(ConflictError, match="a connector is already running"):
        Spool(tmp_path / "spool.db", 1 << 20, Monitor())
    spool.close()
    spool = Spool(tmp_path / "spool.db", 1 << 20, Monitor())
    assert (spool.read_checkpoints("plc"), drain(spool), spool.size_bytes) == (
        {"温度": [3, 4]},
        values,
        0,
    )


@pytest.mark.slow
def test_a_full_spool_keeps_the_newest_and_counts_the_rest(tmp_path):
    noise, monitor, limit = random.Random(0), Monitor(), 1 << 20
    values = [TagValue("x", time, noise.random()) for time in range(200_000)]
    spool = Spool(tmp_path / "spool.db", limit, monitor)
    for at in range(0, len(values), 400):
        spool.append("plc", values[at : at + 400], {})
    assert (tmp_path / "spool.db").stat().st_size < 1.25 * limit
    retained = drain(spool)
    assert len(retained) > 40_000
    assert retained == values[-len(retained) :]
    assert monitor.dropped.collect()[0].samples[0].value == len(values) - len(retained)
