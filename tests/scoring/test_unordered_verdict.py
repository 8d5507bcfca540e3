"""The verdict on unordered rows does not depend on their order."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import ttest_rel

import tapcast
from tapcast.sensor.scoring.significance import (
    CONFIDENCE,
    classify_gain,
    compute_gain,
    compute_independent_margin,
)
from tests.support.data import require_real_data


@pytest.mark.parametrize("seed", range(20))
def test_the_verdict_agrees_with_a_paired_t_test(seed):
    errors, reference = np.random.default_rng(seed).normal(size=(2, 30)) * [[0.65], [1]]
    gain = compute_gain(errors, reference, compute_independent_margin)
    is_significant = ttest_rel(errors**2, reference**2).pvalue < 1 - CONFIDENCE
    assert (classify_gain(gain) != "level") == is_significant


@pytest.mark.parametrize("shuffle", [False, True])
def test_sorted_and_shuffled_standards_are_both_better(shuffle):
    standards = pl.read_csv(require_real_data("cases/colorimetry.csv"))
    standards = standards.sample(fraction=1, shuffle=shuffle, seed=0)
    result = tapcast.backtest(standards, "so2_ppm", unordered=True)
    assert result.scores["verdict"].to_list() == ["better"]
    sensor = tapcast.SoftSensor(result.spec)
    sensor.add_readings(standards)
    assert sensor.describe()["skill"]["so2_ppm"]["verdict"] == "better"
