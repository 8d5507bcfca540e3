"""The long form of the fault suite, on simulated data. Needs redis-server and redis-sentinel.

python -m benchmarks.faults [kills] [tuning] [replicas] [outages] [damage] [soak]
"""

import argparse
import sys
import traceback
from functools import partial

from tests.support.faults import corruption, crashes, kill_loop, outages, replicas, soak

STORES = ("sqlite", "redis")
MAX_GROWTH_RATIO = 1.25  # late peak / early peak


def _run_outage(name):
    figures = outages.assert_recovers(name)
    assert figures["slowest 503, s"] < 3, figures
    return figures


def _run_soak(kind, readings):
    figures = {metric: float(value) for metric, value in soak.run_soak_test(kind, readings).items()}
    for metric in ("memory", "log and snapshots"):
        assert (
            figures[f"{metric} late, MiB"] < MAX_GROWTH_RATIO * figures[f"{metric} early, MiB"]
        ), figures
    assert figures["restart to first answer, s"] < 3, figures
    return figures


def iter_scenarios(kills, readings):
    yield "kills", "SQLite, Redis and Sentinel", partial(kill_loop.run_parallel_kill_loops, kills)
    for kind in STORES:
        yield "tuning", kind, partial(crashes.kill_while_tuning, kind, 20)
    for kind in ("redis", "cluster"):
        yield "replicas", kind, partial(replicas.write_interleaved, kind, 500)
    yield "replicas", "Sentinel failover", replicas.fail_over
    yield "replicas", "the same, unconfirmed", replicas.fail_over_unconfirmed
    for name in outages.OUTAGES:
        yield "outages", name, partial(_run_outage, name)
    yield "outages", "dropped replies", outages.drop_replies
    for kind in STORES:
        yield "damage", kind, partial(corruption.corrupt_store, kind)
    for kind in STORES:
        yield "soak", kind, partial(_run_soak, kind, readings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help="default: all")
    parser.add_argument("--kills", type=int, default=100, help="in all, for `kills`")
    parser.add_argument("--readings", type=int, default=1_000_000)
    options = parser.parse_args()
    all_scenarios = list(iter_scenarios(options.kills, options.readings))
    for unknown in set(options.groups) - {group for group, *_ in all_scenarios}:
        parser.error(f"there is no group {unknown!r}")
    failed = False
    for group, name, run in all_scenarios:
        if options.groups and group not in options.groups:
            continue
        try:
            figures = "".join(f"; {metric}: {round(value, 2):g}" for metric, value in run().items())
            print(f"{group} ({name}): passed{figures}", flush=True)
        except Exception:
            failed = True
            print(f"{group} ({name}): FAILED\n{traceback.format_exc()}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
