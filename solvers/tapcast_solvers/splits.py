"""Validation splits: forward chaining for time series, leave-one-out for cross-sectional data."""

from dataclasses import dataclass

import numpy as np

from tapcast_solvers.samples import Bools, Floats, Ints, Layout, Samples, select_evenly_spaced

FORWARD_FOLDS = 3  # test blocks in the newer half of a time-series window
INTERLEAVED_FOLDS = 5  # for cross-sectional data

Fold = tuple[Samples, Samples]  # (training, test)


def find_available_rows(times: Floats, time: float, gap: float) -> slice:
    """Return the slice of samples whose results are available when predicting for `time`."""
    # Times in steps are rounded quotients, so a sample exactly `gap` old needs some slack.
    old_enough = np.searchsorted(times, time - gap + 1e-6, side="right")
    return slice(int(min(old_enough, np.searchsorted(times, time, side="left"))))


@dataclass(frozen=True)
class ForwardChaining:
    """Time-series splits: each sample is predicted from those at least `gap` steps older."""

    gap: float
    is_time_series = True  # samples that are close in time are alike

    def get_training_rows(self, window: Samples, row: int) -> slice:
        """Return the rows that may be used to predict `row`."""
        return find_available_rows(window.t, float(window.t[row]), self.gap)

    def count_available(self, window: Samples) -> Ints:
        """Return, for each sample, how many of the oldest samples may be used to predict it."""
        return np.array([self.get_training_rows(window, row).stop for row in range(len(window))])

    def limit_samples(self, window: Samples, count: int) -> Samples:
        """Return the latest `count` samples."""
        return window[-count:]

    def build_folds(self, window: Samples) -> list[Fold]:
        """Split the newer half into test blocks, each trained on the samples available
        before it.
        """
        blocks = np.array_split(np.arange(len(window) // 2, len(window)), FORWARD_FOLDS)
        candidates = (
            (self.get_training_rows(window, int(block[0])), block) for block in blocks if len(block)
        )
        return [(window[rows], window[block]) for rows, block in candidates if rows.stop]


class LeaveOneOut:
    """Cross-sectional splits: each sample is predicted from all the others."""

    is_time_series = False

    def get_training_rows(self, window: Samples, row: int) -> Bools:
        others: Bools = np.arange(len(window)) != row
        return others

    def count_available(self, window: Samples) -> None:
        """Return None, because the samples have no time order."""

    def limit_samples(self, window: Samples, count: int) -> Samples:
        """Return at most `count` evenly spaced samples."""
        return window[select_evenly_spaced(len(window), count)]

    def build_folds(self, window: Samples) -> list[Fold]:
        """Return interleaved folds, each of which tests every fifth row."""
        fold_numbers = np.arange(len(window)) % INTERLEAVED_FOLDS
        folds = (
            (window[fold_numbers != fold], window[fold_numbers == fold])
            for fold in np.unique(fold_numbers)
        )
        return [fold for fold in folds if len(fold[0])]


def get_splitter(layout: Layout) -> ForwardChaining | LeaveOneOut:
    return ForwardChaining(layout.gap) if layout.ordered else LeaveOneOut()
