"""Runs a backtest's replays, in a process for each core where that saves time."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any

from tapcast.background.process_pool import ProcessPool, count_cores, create_queue

ProgressCallback = Callable[[], object]  # called once per completed step

MIN_PARALLEL_RESULTS = 400  # with fewer, a replay takes no longer than starting a process does
_POLL_SECONDS = 0.2  # interval of progress updates

_progress_queue: Any  # in a worker: receives the job index after each step


def count_usable_cores(result_count: int) -> int:
    """Return the core count to use for `result_count` results, honouring container CPU limits."""
    return count_cores() if result_count >= MIN_PARALLEL_RESULTS else 1


def run_jobs[T](jobs: Sequence[tuple[Callable[..., T], ProgressCallback]], cores: int) -> list[T]:
    """Run each (job, callback) pair, and return the results in order.

    Each job is called with `advance=`, whose calls are relayed to its callback in this process.
    """
    if (workers := min(cores, len(jobs))) == 1:
        return [job(advance=advance) for job, advance in jobs]
    progress_queue = create_queue()
    with ProcessPool(workers, _set_progress_queue, progress_queue) as pool:
        futures = [
            pool.submit(job, advance=partial(_report_step, job_index))
            for job_index, (job, _) in enumerate(jobs)
        ]
        running = set(futures)
        while running:
            done, running = wait(running, _POLL_SECONDS, "FIRST_COMPLETED")
            for future in done:
                future.result()  # so that an error does not wait for the other jobs
            while not progress_queue.empty():
                jobs[progress_queue.get()][1]()
        return [future.result() for future in futures]


def _set_progress_queue(progress_queue: Any) -> None:
    global _progress_queue
    _progress_queue = progress_queue


def _report_step(job_index: int) -> None:
    _progress_queue.put(job_index)
