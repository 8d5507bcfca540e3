"""The features of `auto`: each input's level, its recent changes and its long means.

Past lab results are not features. The kernel's drift terms capture them, so a late, missing
or wrong result affects only its own sample.
"""

import numpy as np

from tapcast_solvers.past import Past
from tapcast_solvers.samples import Bools, Floats, Layout

MEAN_LENGTHS = np.array([1.0, 2.0, 4.0, 8.0, 16.0, 32.0])  # steps
SHORT_MEAN_COUNT = 3  # these means are close to the current value, so the difference is used
DAY = 86_400.0  # seconds
# With results closer than this, a window is too short to hold a daily pattern. Rows that are
# only numbered, a second apart, have no time of day either.
MIN_DAILY_STEP = 300.0  # seconds


def build_layout(input_count: int, gap: float) -> Layout:
    return Layout.from_blocks(input_count, len(MEAN_LENGTHS) + 1, 2, gap)


def mask_seasonal_features(layout: Layout) -> Bools:
    """Return a mask of the long-mean and time-of-day columns."""
    return np.array(layout.groups) > SHORT_MEAN_COUNT


def compute_features(past: Past) -> Floats:
    """Return each input's value, its differences from short means, its long means, and time
    of day.
    """
    levels = np.concatenate(
        [
            past.get_values_at(np.zeros(1)),
            past.compute_means(MEAN_LENGTHS, np.zeros(len(MEAN_LENGTHS))),
        ],
        axis=1,
    )
    levels[:, 1 : SHORT_MEAN_COUNT + 1] = levels[:, :1] - levels[:, 1 : SHORT_MEAN_COUNT + 1]
    angle = past.times % DAY * (2 * np.pi / DAY) * (past.step >= MIN_DAILY_STEP)
    rows, groups, input_count = levels.shape
    return np.column_stack(
        [levels.reshape(rows, groups * input_count), np.sin(angle), np.cos(angle)]
    )
