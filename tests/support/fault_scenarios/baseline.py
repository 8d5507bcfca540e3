"""Statistics of a plant before any fault, which set a fault's size and detection time."""

import numpy as np


class BaselineStatistics:
    def __init__(self, feed):
        self.inputs = feed.inputs
        self.times = np.array([item.measured for item in feed.readings])
        rows = [[item.values.get(name, np.nan) for name in feed.inputs] for item in feed.readings]
        self._columns = dict(zip(feed.inputs, np.transpose(rows), strict=True))
        self.truths = np.array([item.truth for item in feed.results])
        self.ids = [item.id for item in feed.results]
        sampled = np.array([item.sampled for item in feed.results])
        self.step = int(np.median(np.diff(sampled)))  # a mean would count the plant's holidays
        at_samples = (self.times.searchsorted(sampled, "right") - 1).clip(0)
        correlations = {name: self._compute_correlation(name, at_samples) for name in feed.inputs}
        self.by_relevance = sorted(feed.inputs, key=correlations.get, reverse=True)

    def _compute_correlation(self, name, rows):
        values = self._columns[name][rows]
        is_finite = np.isfinite(values)
        if is_finite.mean() < 0.5 or np.ptp(values[is_finite]) == 0:
            return 0
        return abs(np.corrcoef(values[is_finite], self.truths[is_finite])[0, 1])

    def compute_mean_and_std(self, name):
        values = self._columns[name][np.isfinite(self._columns[name])]
        return (float(values.mean()), float(values.std())) if len(values) else (0.0, 0.0)

    def find_longest_flatline(self, names):
        """Return the longest duration for which none of the inputs in `names` changed."""
        changes = np.abs(np.diff([self._columns[name] for name in names], axis=1)) > 0
        change_rows = np.r_[0, np.flatnonzero(changes.any(axis=0)) + 1, len(self.times)]
        return int((self.times[change_rows[1:] - 1] - self.times[change_rows[:-1]]).max())
