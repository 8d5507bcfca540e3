"""The store contract, run against each backend."""

import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tapcast.errors import CorruptDataError
from tapcast.store import open_store
from tapcast.store.base import OPEN_END, OPEN_START, LogEntry, LogPosition, Row, RowKey
from tapcast.store.compaction import AuditTable, RestoreCompactor
from tests.support.redis import RedisCluster, RedisSentinel, RedisServer

SERVERS = {"redis": RedisServer, "sentinel": RedisSentinel, "cluster": RedisCluster}
FIRST = RowKey(OPEN_START, "")


@pytest.fixture(scope="module", params=["sqlite", *SERVERS])
def url(request, tmp_path_factory):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path_factory.mktemp('store') / 'tapcast.db'}"
    else:
        with SERVERS[request.param]() as servers:
            yield servers.url


@pytest.fixture
def store(url):
    with closing(open_store(url)) as store:
        yield store


@pytest.fixture
def name():
    return f"}}高炉 {{1}}:'*{uuid.uuid4()}"


def append_entries(store, name, count=1, after=None, rows=()):
    """Append `count` entries, and return them."""
    entries, position = [], after or LogPosition.create_initial()
    for _ in range(count):
        entry = LogEntry(position, position.advance(), b"\x00\xff%d" % position.sequence)
        assert store.append(name, entry, rows, None if position.sequence else b"spec")
        entries.append(entry)
        position = entry.position
    return entries


def make_row(time, key="", body=b"{}", kind="result", written=7):
    return Row(kind, time, key, written, body)


def read_all_rows(store, name, kind="result"):
    return store.read_rows(name, kind, FIRST, OPEN_END, 100_000)


def test_an_unknown_sensor_has_nothing(store, name):
    assert store.get_head(name) is None
    assert store.read_log(name, 0, 10) is None
    assert store.list_snapshots(name) == []
    assert read_all_rows(store, name) == []
    assert not store.delete_sensor(name)


def test_entries_come_back_in_order_after_reopening(url, name):
    with closing(open_store(url)) as store:
        entries = append_entries(store, name, 12)
    with closing(open_store(url)) as store:
        assert store.get_head(name) == entries[-1].position
        assert store.read_log(name, 0, 100).entries == entries
        assert store.read_log(name, 8, 3).entries == entries[8:11]
        assert store.read_log(name, 12, 3).entries == []


@pytest.mark.parametrize("wrong", [{"creation_id": "other"}, {"sequence": 1}, {"token": "other"}])
def test_an_append_from_anywhere_but_the_head_stores_nothing(store, name, wrong):
    head = append_entries(store, name, 2)[-1].position
    stale = head._replace(**wrong)
    assert not store.append(name, LogEntry(stale, stale.advance(), b"x"), [make_row(1)], b"new")
    assert store.get_head(name) == head
    assert read_all_rows(store, name) == []
    assert store.read_catalog()[name] == b"spec"


def test_a_sensor_is_created_once_and_not_revived(store, name):
    head = append_entries(store, name)[0].position
    start = LogPosition.create_initial()
    assert not store.append(name, LogEntry(start, start.advance(), b"x"), spec=b"other")
    store.delete_sensor(name)
    assert not store.append(name, LogEntry(head, head.advance(), b"x"))
    assert store.get_head(name) is None


def test_one_of_several_racing_appends_wins(store, name):
    head = append_entries(store, name)[0].position
    rivals = [LogEntry(head, head.advance(), b"%d" % number) for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda entry: store.append(name, entry), rivals))
    assert sum(won) == 1
    assert store.read_log(name, 1, 10).entries == [rivals[won.index(True)]]


def test_the_catalog_and_its_version_follow_specs_alone(store, name):
    count, versions = store.count_sensors(), [store.get_catalog_version()]
    head = append_entries(store, name)[0].position
    versions.append(store.get_catalog_version())
    head = append_entries(store, name, after=head)[0].position
    assert store.get_catalog_version() == versions[-1]
    store.append(name, LogEntry(head, head.advance(), b""), spec=b"changed")
    versions.append(store.get_catalog_version())
    assert (store.read_catalog()[name], store.count_sensors()) == (b"changed", count + 1)
    store.delete_sensor(name)
    assert name not in store.read_catalog()
    assert store.count_sensors() == count
    assert len({*versions, store.get_catalog_version()}) == 4


def test_two_snapshots_are_kept_and_the_log_is_trimmed_to_the_older(store, name):
    entries = append_entries(store, name, 12)
    first, second, third = (entries[number].position for number in (2, 8, 10))
    assert store.save_snapshot(name, first, b"1")
    assert store.read_log(name, 0, 100).entries == entries
    assert store.save_snapshot(name, second, b"2")
    assert store.save_snapshot(name, third, b"3")
    assert store.list_snapshots(name) == [third, second]
    assert [store.load_snapshot(name, at) for at in (first, second, third)] == [None, b"2", b"3"]
    assert store.read_log(name, 0, 100).entries == entries[9:]


def test_snapshots_only_advance_along_this_log(store, name):
    older, taken, newer = (entry.position for entry in append_entries(store, name, 3))
    store.save_snapshot(name, taken, b"kept")
    strangers = (
        newer._replace(token="forked"),
        newer._replace(creation_id="deleted"),
        newer.advance(),
    )
    for position in (older, taken, *strangers):
        assert not store.save_snapshot(name, position, b"wrong")
    assert store.list_snapshots(name) == [taken]
    assert store.load_snapshot(name, taken) == b"kept"


def test_a_dropped_snapshot_does_not_displace_the_older_one(store, name):
    sound, corrupt, fresh = (entry.position for entry in append_entries(store, name, 3))
    store.save_snapshot(name, sound, b"1")
    store.save_snapshot(name, corrupt, b"2")
    store.drop_snapshot(name, corrupt)
    store.save_snapshot(name, fresh, b"3")
    assert store.list_snapshots(name) == [fresh, sound]


def test_rows_are_ordered_by_time_and_key_in_both_directions(store, name):
    times, keys = (-(10**15), -1, 0, 9, 10, 2**53 + 1), ("", "a", "a\x00b", "z", "硅")
    rows = [make_row(time, key) for time in times for key in keys]
    append_entries(
        store, name, rows=[*reversed(rows), make_row(5, kind="results"), make_row(5, kind="change")]
    )
    assert read_all_rows(store, name) == rows
    assert store.read_rows(name, "result", RowKey(-1, "z"), 9, 100) == rows[8:15]
    assert store.read_rows(name, "result", RowKey(-1, "z"), 9, 2) == rows[8:10]
    assert store.read_last_rows(name, "result", -1, RowKey(9, "a"), 100) == rows[15:4:-1]
    assert store.read_last_rows(name, "result", OPEN_START, RowKey(OPEN_END, ""), 2) == rows[:-3:-1]


def test_rows_are_swapped_only_as_they_were_read(store, name):
    old, other, new = make_row(1, "a"), make_row(1, "b"), make_row(1, "a", b'{"v":2}')
    head = append_entries(store, name, rows=[old, other])[0].position
    append_entries(store, name, after=head, rows=[new])
    assert not store.swap_rows(name, [other, old], [make_row(2)])
    assert not store.swap_rows(name, [other], [make_row(2), old])
    assert read_all_rows(store, name) == [new, other]
    assert store.swap_rows(name, [new, other], [old, make_row(2)])
    assert read_all_rows(store, name) == [old, make_row(2)]


@pytest.mark.slow
def test_compaction_and_expiry_match_a_reference_table(store, name, monkeypatch):
    monkeypatch.setattr("tapcast.store.blocks._BLOCK_BYTES", 200)
    rng, table, rows = random.Random(0), {}, AuditTable(store, name, "result")
    head, keys = append_entries(store, name)[0].position, ("", "a", "a\x00", "硅")
    for turn in range(60):
        batch = [
            make_row(
                rng.randrange(-20, 5 * turn + 1), rng.choice(keys), rng.randbytes(20), written=turn
            )
            for _ in range(rng.randrange(15))
        ]
        head = append_entries(store, name, after=head, rows=batch)[0].position
        table |= {item.row_key: item for item in batch}
        for _ in range(rng.choice([0, 1, 3, 100])):
            if not rows.compact_rows():
                rows.delete_expired_rows(turn - 20)
                table = {at: r for at, r in table.items() if max(r.time, r.written) >= turn - 20}
                break
        every = [table[row_key] for row_key in sorted(table)]
        assert rows.read_first(FIRST, OPEN_END, 10_000) == every
        low, high = sorted(rng.randrange(-25, 5 * turn + 5) for _ in range(2))
        key, limit = rng.choice(keys), rng.randrange(1, 60)
        later = [item for item in every if (low, key) <= item.row_key < (high, "")]
        assert rows.read_first(RowKey(low, key), high, limit) == later[:limit]
        earlier = [item for item in every if (low, "") <= item.row_key < (high, key)]
        assert rows.read_last(low, RowKey(high, key), limit) == earlier[::-1][:limit]
    assert len(read_all_rows(store, name, "result+")) > 10


def test_readers_miss_no_rows_during_concurrent_compaction(store, name, monkeypatch):
    monkeypatch.setattr("tapcast.store.blocks._BLOCK_BYTES", 100)
    monkeypatch.setattr("tapcast.store.compaction._COMPACTION_BATCH_SIZE", 5)
    every = [make_row(time, body=b"%20d" % time) for time in range(120)]
    rows, head = (
        AuditTable(store, name, "result"),
        append_entries(store, name, rows=every[::2])[0].position,
    )

    def pack():
        while read_all_rows(store, name):
            rows.compact_rows()

    pack()
    append_entries(store, name, after=head, rows=every[1::2])
    with ThreadPoolExecutor(2) as pool:
        packers, done = [pool.submit(pack) for _ in range(2)], False
        while not done:
            done = all(item.done() for item in packers)
            assert rows.read_first(FIRST, OPEN_END, 1000) == every
            assert rows.read_last(OPEN_START, RowKey(OPEN_END, ""), 1000) == every[::-1]
    assert [item.result() for item in packers] == [None, None]


def test_restore_is_compacted_for_any_row_order(store, name):
    position, packer = LogPosition.create_initial().advance(), RestoreCompactor()
    batches = [
        [make_row(2), make_row(OPEN_START + 1)],
        [make_row(9), make_row(2, body=b"2")],
        [make_row(9, body=b"9")],
    ]
    for batch in batches:
        store.store_staged_rows(name, position.creation_id, packer.compact_rows(batch))
    store.install_sensor(name, position, b"state", b"spec")
    actual = AuditTable(store, name, "result").read_first(FIRST, OPEN_END, 10)
    assert actual == [make_row(OPEN_START + 1), make_row(2, body=b"2"), make_row(9, body=b"9")]
    assert read_all_rows(store, name, "result+")


def create_corrupt_block(store, name):
    """Compact the results into one block, corrupt it, and return it."""
    AuditTable(store, name, "result").compact_rows()
    (block,) = read_all_rows(store, name, "result+")
    spoilt = block._replace(body=block.body[:60] + bytes([block.body[60] ^ 1]) + block.body[61:])
    store.swap_rows(name, [block], [spoilt])
    return spoilt


def test_corrupt_block_stops_neither_compaction_nor_expiry(store, name):
    (entry,) = append_entries(store, name, rows=[make_row(time) for time in range(50)])
    spoilt, late = create_corrupt_block(store, name), make_row(20)
    append_entries(store, name, after=entry.position, rows=[late, *map(make_row, range(50, 90))])
    rows = AuditTable(store, name, "result", skip_damaged=True)
    while rows.compact_rows():
        pass
    rows.delete_expired_rows(70)
    assert read_all_rows(store, name) == [late]
    assert read_all_rows(store, name, "result+")[0] == spoilt
    assert [item.time for item in rows.read_first(FIRST, OPEN_END, 99)] == [20, *range(70, 90)]


def test_corrupt_block_is_reported_and_left_unchanged(store, name):
    append_entries(store, name, rows=[make_row(time) for time in range(50)])
    rows, spoilt = AuditTable(store, name, "result"), create_corrupt_block(store, name)
    for use in (lambda: rows.read_first(FIRST, OPEN_END, 1), lambda: rows.delete_expired_rows(100)):
        with pytest.raises(CorruptDataError, match="block of result records"):
            use()
    assert read_all_rows(store, name, "result+") == [spoilt]


def test_recreated_sensor_inherits_no_data(store, name):
    entries = append_entries(store, name, 2, rows=[make_row(time) for time in range(4500)])
    store.save_snapshot(name, entries[0].position, b"1")
    neighbour = append_entries(store, name + "2", rows=[make_row(1)])
    assert store.delete_sensor(name)
    fresh = append_entries(store, name)
    assert store.read_log(name, 0, 10).entries == fresh
    assert (store.list_snapshots(name), read_all_rows(store, name)) == ([], [])
    assert store.read_log(name + "2", 0, 10).entries == neighbour
    assert read_all_rows(store, name + "2") == [make_row(1)]


def test_restore_is_atomic(store, name):
    position = LogPosition.create_initial().advance()
    store.store_staged_rows(name, position.creation_id, [make_row(1)])
    store.store_staged_rows(name, position.creation_id, [make_row(2)])
    assert (store.get_head(name), read_all_rows(store, name)) == (None, [])
    assert name not in store.read_catalog()
    assert store.install_sensor(name, position, b"state", b"spec")
    store.discard_staged_rows(name, position.creation_id)
    assert read_all_rows(store, name) == [make_row(1), make_row(2)]
    assert store.read_catalog()[name] == b"spec"
    assert store.load_snapshot(name, *store.list_snapshots(name)) == b"state"
    later = append_entries(store, name, after=position)
    assert store.read_log(name, 1, 10).entries == later


def test_a_restore_never_replaces_a_sensor(store, name):
    position = LogPosition.create_initial().advance()
    store.store_staged_rows(name, position.creation_id, [make_row(2)])
    head = append_entries(store, name, rows=[make_row(1)])[0].position
    assert not store.install_sensor(name, position, b"state", b"other")
    store.discard_staged_rows(name, position.creation_id)
    assert (store.get_head(name), read_all_rows(store, name)) == (head, [make_row(1)])


def test_calls_are_reported_by_operation(store, name):
    calls = []
    store.observe = lambda operation, seconds, failed: calls.append((operation, failed))
    store.probe()
    store.get_head(name)
    assert set(calls) == {("probe", False), ("read", False)}
