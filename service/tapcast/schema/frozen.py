"""The training set of a frozen model, stored because the underlying history may change."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tapcast.schema.packing import Array


@dataclass(frozen=True, eq=False)
class FrozenSamples:
    """Lab results joined to their features, oldest first."""

    times: Array
    ids: list[str]
    keys: Array
    x: Array
    y: Array

    @cached_property
    def digest(self) -> str:
        # Round the features, because the low-order bits can differ between processors.
        features = np.nan_to_num(self.x, nan=np.inf).astype(np.float32)
        arrays = (self.times, self.y, features)
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]

    def to_json(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name).tolist() for name in ("times", "keys", "x", "y")}
        return arrays | {"ids": self.ids}

    @classmethod
    def from_json(cls, body: dict[str, Any]) -> Self:
        times, keys = (np.array(body[name], np.int64) for name in ("times", "keys"))
        x, y = (np.array(body[name], np.float64) for name in ("x", "y"))
        return cls(times, body["ids"], keys, x, y)
