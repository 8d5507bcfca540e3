"""Features of a category input: one-hot labels, and the time since the label changed.

The change may be more informative than the label: iron runs cold from any newly opened taphole.
"""

from collections import Counter

import numpy as np

from tapcast.schema.limits import MAX_ENCODED_LABELS
from tapcast_solvers.samples import Bools, Floats

_MIN_LABEL_SAMPLES = 3  # needed for a label to get a feature
_SMALL_WINDOW_SIZE = 30  # samples; in fewer, one is enough


def select_labels(codes: Floats, old: tuple[float, ...]) -> tuple[float, ...]:
    """Return the labels to encode: the `old` ones still in `codes`, then the most frequent."""
    counts = Counter(codes.tolist())
    min_count = _MIN_LABEL_SAMPLES if len(codes) >= _SMALL_WINDOW_SIZE else 1
    new = [
        label for label, count in counts.most_common() if count >= min_count and label not in old
    ]
    return (*(label for label in old if label in counts), *new)[:MAX_ENCODED_LABELS]


def encode_one_hot(codes: Floats, fresh: Bools, labels: tuple[float, ...]) -> Floats:
    """Return (m, labels) indicators. A row is NaN if its code is not `fresh` or not in `labels`."""
    matches = codes[:, None] == np.array(labels)
    one_hot: Floats = np.where((fresh & matches.any(axis=1))[:, None], matches, np.nan)
    return one_hot


def compute_recency_features(steps: Floats, fresh: Bools, decay_steps: Floats) -> Floats:
    """Return (m, len(decay_steps)) features that decay from 1 with the `steps` since a change."""
    return np.where(fresh[:, None], np.exp(-steps[:, None] / decay_steps), np.nan)
