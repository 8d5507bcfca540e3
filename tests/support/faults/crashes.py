"""`kill -9` of the service or of Redis, at random moments, while a sensor is being tuned."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.faults import traffic
from tests.support.server import start_server, wait_until
from tests.support.stores import create_temporary_store


def kill_while_tuning(kind, kills):
    """Return the counts of acknowledged writes, and of those stored by an earlier attempt."""
    with create_temporary_store(kind) as store, start_server(store.url) as server:
        traffic.create_sensor(server, traffic.TUNED)
        processes = [server, store.redis] if store.redis else [server]
        writes = traffic.generate_writes(history=600)
        sent, resent = _kill_during_writes(server, writes, processes, kills)
        traffic.wait_until_tuned(server)
        state = traffic.read_state(server)
        _assert_tuned_and_consistent(server, store, processes, state)
        assert state["readings"] == sum(len(items) for path, items in sent if path == "/readings")
        traffic.assert_all_stored(server, sent)
        traffic.assert_same(traffic.read_state(server), state)
    return {"kills": kills, "writes acknowledged": len(sent), "stored before their answer": resent}


def _kill_during_writes(server, writes, processes, kills):
    sent, finished, rng = [], threading.Event(), random.Random(0)

    def write():
        resent = 0
        for request in writes:
            resent += bool(traffic.deliver_write(server, request)["duplicates"])
            sent.append(request)
            if finished.is_set():
                return resent
        return None

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            for kill in range(kills):
                min_sent_count = len(sent) + 3
                wait_until(
                    lambda count=min_sent_count: len(sent) >= count or writer.done(), "writes"
                )
                time.sleep(rng.uniform(0, 0.4))
                process = processes[kill % len(processes)]
                process.kill()
                process.start()
        finally:
            finished.set()
        return sent, writer.result()


def _assert_tuned_and_consistent(server, store, processes, state):
    assert traffic.get_json(server, traffic.SENSOR)["health"]["targets"]["si"]["tuned"]
    if store.redis:
        with start_server(store.url) as replica:
            traffic.assert_same(traffic.read_state(replica), state)
    for process in reversed(processes):
        process.kill()
        process.start()
    traffic.assert_same(traffic.read_state(server), state)
