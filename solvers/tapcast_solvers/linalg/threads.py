"""Limits BLAS to one thread. At these matrix sizes, threading overhead far exceeds the gain."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


def limit_blas_threads() -> AbstractContextManager[object]:
    """Return a context manager that limits BLAS to one thread. It is cheap enough to use
    per query.
    """
    limit: AbstractContextManager[object] = _get_threadpool_controller().limit(limits=1)
    return limit


@cache
def _get_threadpool_controller() -> Any:
    return ThreadpoolController()  # library discovery is slow
