"""The one mechanism by which predictors cache values that they derive from the history."""

from collections.abc import Callable

from tapcast.schema.times import EARLIEST, LATEST


class Cache[Value]:
    """Holds one value, which is valid while its key is unchanged.

    A value that depends on the history is either keyed on a change set's revision, or updated
    incrementally from the change set's earliest time, which is passed to `invalidate_from`.
    """

    __slots__ = ("_key", "_stale_since", "value")

    def __init__(self) -> None:
        self.value: Value | None = None  # may be outdated; None if the cache is empty
        self._key: object = None
        self._stale_since = LATEST

    def get(
        self,
        key: object,
        compute: Callable[[], Value],
        update: Callable[[Value, int], Value] | None = None,
    ) -> Value:
        """Return the value for `key`, calling `compute` if it is not cached.

        If the value is stale from some time, `update(value, time)` refreshes it, or else `compute`.
        """
        value = self.value
        if value is None or not (key is self._key or key == self._key):
            value = compute()
        elif self._stale_since != LATEST:
            value = update(value, self._stale_since) if update else compute()
        self.value, self._key, self._stale_since = value, key, LATEST
        return value

    def invalidate_from(self, since: int) -> None:
        """Mark the value as stale from time `since`. EARLIEST clears it, and LATEST has no
        effect.
        """
        if since <= EARLIEST:
            self.clear()
        elif since < self._stale_since:
            self._stale_since = since

    def clear(self) -> None:
        self.value = None
