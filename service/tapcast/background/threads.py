"""Run a blocking call on a thread of its own."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future


def submit_to_thread[T](function: Callable[[], T]) -> Future[T]:
    """Run `function` on a new daemon thread, so that a hang blocks no other call or exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()  # so that a waiter's timeout cannot cancel it

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return future


async def run_in_thread[T](function: Callable[[], T]) -> T:
    return await asyncio.wrap_future(submit_to_thread(function))
