"""Held and interpolated lab columns, and true repeats that look like them. All are simulated."""

import numpy as np
import pytest

from tapcast.errors import BadInputError
from tapcast.schema.times import MINUTE
from tapcast.tables.diagnostics.original_samples import detect_original_samples
from tests.support.tables import format_csv, get_column, make_minute_times, read_file, write_file

SEEDS = range(8)


def find_original_rows(values, times=None):
    times = np.arange(len(values)) * MINUTE if times is None else times
    return np.flatnonzero(detect_original_samples(times, np.asarray(values, float)).mask).tolist()


def simulate_lab_results(seed, gaps, count=40, decimals=2, std=0.4):
    """Return the rows and values of simulated results, with no two consecutive values equal."""
    random = np.random.default_rng(seed)
    values = random.normal(2, std, 3 * count).round(decimals)
    values = values[np.r_[True, np.diff(values) != 0]][:count]
    return np.r_[0, np.cumsum(random.integers(gaps[0], gaps[1] + 1, count - 1))], values


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("gaps", [(2, 2), (16, 16), (1, 9), (3, 40), (400, 500)])
@pytest.mark.parametrize(("decimals", "std"), [(2, 0.4), (1, 0.2)])
def test_original_rows_are_detected_in_forward_filled_column(seed, gaps, decimals, std):
    rows, values = simulate_lab_results(seed, gaps, decimals=decimals, std=std)
    assert find_original_rows(np.repeat(values, np.diff([*rows, rows[-1] + 2]))) == rows.tolist()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("gaps", [(2, 2), (3, 3), (16, 16), (2, 40), (400, 500)])
@pytest.mark.parametrize("written", ["{:.6f}", "{:.7g}", "{!r}"])
def test_original_rows_are_detected_in_interpolated_column(seed, gaps, written):
    rows, values = simulate_lab_results(seed, gaps, decimals=4)
    line = np.interp(np.arange(rows[-1] + 1), rows, values).tolist()
    detected = find_original_rows([float(written.format(value)) for value in line])
    assert set(rows[1:-1]) <= set(detected) <= set(rows)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("gap", [8, 16, 480])
@pytest.mark.parametrize("offset", [0, 0.3])
def test_interpolation_with_rounding_or_knots_between_rows(seed, gap, offset):
    rows, values = simulate_lab_results(seed, (gap, gap))
    detected = np.array(
        find_original_rows(np.interp(np.arange(rows[-1]), rows + offset, values).round(2))
    )
    assert len(detected) == pytest.approx(len(rows), rel=0.2)  # rounding hides a slight corner
    assert np.median(np.abs(detected[:, None] - rows).min(axis=1)) <= gap // 50


def test_interpolation_over_irregular_times():
    times = np.cumsum(np.random.default_rng(0).integers(1, 9, 401)) * MINUTE
    rows, values = simulate_lab_results(0, (10, 10), count=41)
    assert (
        find_original_rows(np.interp(times, times[rows], values).round(4), times) == rows.tolist()
    )


def simulate_random_walk(seed, step, count=2000):
    return np.cumsum(np.random.default_rng(seed).normal(0, step, count))


def generate_noise(seed, count=2000):
    return np.random.default_rng(seed + 100).normal(size=count)


TRUE_REPEATS = {
    "whole ppm": lambda seed: (simulate_random_walk(seed, 1) + 50).round(),
    "a coarse gauge that creeps": lambda seed: (simulate_random_walk(seed, 0.1) + 50).round(),
    "a smooth wave, rounded": lambda seed: np.sin(np.arange(2000) / (30 + 40 * seed)).round(
        1 + seed % 4
    ),
    "a smooth wave": lambda seed: np.sin(np.arange(2000) / (3 + 90 * seed)),
    "weeks at the detection limit": lambda seed: np.maximum(
        np.sin(np.arange(2000) / 150) + generate_noise(seed) / 5, 0.6
    ).round(2),
    "rare detections": lambda seed: np.maximum(generate_noise(seed), 1.7).round(2),
    "pass or fail": lambda seed: (simulate_random_walk(seed, 1) % 20 > 10).astype(float),
    "a historian's compression": lambda seed: np.interp(
        np.arange(2000),
        np.cumsum(np.exp(1.7 + generate_noise(seed, 500))),
        generate_noise(seed + 1, 500),
    ),
    "a steady ramp": lambda seed: np.arange(2000) * 0.01 * (seed + 1),
    "three grades": lambda seed: (generate_noise(seed) / 2).round(),
}


@pytest.mark.parametrize("kind", TRUE_REPEATS)
def test_true_repeats_all_count(kind):
    for seed in SEEDS:
        assert len(find_original_rows(TRUE_REPEATS[kind](seed))) == 2000, seed


@pytest.mark.slow
def test_rows_that_share_a_stamp_and_a_value_are_one_result(read_text):
    si = np.repeat([3, 3, 4, 4, 4, 3, 4, 5, 5, 4], 12) * 1.0
    si[24:36] = np.linspace(3, 4, 12)
    text = format_csv(time=np.repeat(make_minute_times(10), 12), temp=generate_noise(0, 120), si=si)
    history = read_text(text)
    assert get_column(history.results, "si") == [3, 3, 4, 4, 3, 4, 5, 5, 4]
    assert len(history.readings) == 120
    assert set(history.results.ids) < set(read_text(text, every_value="si").results.ids)


def build_forward_filled_columns(count=120):
    return {
        "time": make_minute_times(count),
        "temp": generate_noise(0, count),
        "si": np.repeat(generate_noise(1, count // 8), 8),
    }


def test_every_value_and_unordered_disable_deduplication(read_text):
    history = read_text(format_csv(**build_forward_filled_columns()))
    assert len(history.results) == 15
    assert "15 lab results; if each is a result of its own, give --every-value si" in str(
        history.summary
    )
    assert (
        len(read_text(format_csv(**build_forward_filled_columns()), every_value="SI").results)
        == 120
    )
    assert (
        len(read_text(format_csv(**build_forward_filled_columns()), unordered=True).results) == 120
    )
    with pytest.raises(BadInputError, match=r"--every-value: .* no target 'temp'"):
        read_text(format_csv(**build_forward_filled_columns()), every_value="temp")


def test_value_repeated_across_file_or_period_boundary_is_deduplicated(tmp_path):
    columns = build_forward_filled_columns()
    files = [
        write_file(
            tmp_path, format_csv(**{name: cells[rows] for name, cells in columns.items()}), name
        )
        for name, rows in (("a.csv", slice(60)), ("b.csv", slice(60, None)))
    ]
    assert get_column(read_file(files).results, "si") == columns["si"][::8].tolist()
    later = read_file(files, start=columns["time"][4])
    assert get_column(later.results, "si") == columns["si"][8::8].tolist()


@pytest.mark.parametrize("filled", ["held", "interpolated"])
def test_filled_columns_of_the_same_assay_are_excluded_from_inputs(read_text, filled):
    def fill(values):
        line = np.interp(np.arange(240), np.arange(30) * 8, values)
        return np.repeat(values, 8) if filled == "held" else line

    set_point = np.repeat(generate_noise(4, 12), 20)
    text = format_csv(
        time=make_minute_times(240),
        temp=generate_noise(0, 240),
        set_point=set_point,
        s=fill(generate_noise(2, 30)),
        si=fill(generate_noise(3, 30)),
    )
    assert read_text(text).readings.names == ("temp", "set_point")


@pytest.mark.parametrize("filled", ["held", "interpolated"])
def test_column_that_is_filled_for_only_part_of_the_file(filled):
    rows, values = simulate_lab_results(0, (12, 12))
    part = np.repeat(values, 12) if filled == "held" else np.interp(np.arange(469), rows, values)
    detected = find_original_rows(np.r_[generate_noise(0, 300), part].round(4))
    assert [row - 300 for row in detected if row > 300] == rows[1:].tolist()
    assert len(detected) >= 335
