"""Cache each node's field names, for when it fails and sends only a quality."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

from tapcast.schema.limits import MAX_NAME_LENGTH

_MAX_TOTAL_FIELDS = 50_000  # over all nodes
_MAX_FIELDS_PER_NODE = 32  # bounds the values that one short line can expand to


class NodeFieldCache:
    """A thread-safe LRU cache, keyed by the node's hash because labels may be long."""

    def __init__(self) -> None:
        self._fields: OrderedDict[int, list[str]] = OrderedDict()
        self._field_count = 0
        self._lock = threading.Lock()

    def put_fields(self, node: Hashable, fields: list[str]) -> None:
        fields = [field for field in fields[:_MAX_FIELDS_PER_NODE] if len(field) <= MAX_NAME_LENGTH]
        if not fields:
            return
        with self._lock:
            self._field_count += len(fields) - len(self._fields.pop(hash(node), ()))
            self._fields[hash(node)] = fields
            while self._field_count > _MAX_TOTAL_FIELDS:
                self._field_count -= len(self._fields.popitem(last=False)[1])

    def get_fields(self, node: Hashable) -> list[str]:
        with self._lock:
            return self._fields.get(hash(node), [])
