"""A live sensor's baselines use the current results, and assume no order for
cross-sectional data.
"""

import numpy as np
import pytest

from tests.support.sensor_harness import SensorHarness, format_hour, generate_plant_data


def read_recorded_baselines(harness):
    latest = {item.time: item.body for item in harness.records if item.kind == "score"}
    return [body["baselines"] for body in latest.values()]


@pytest.mark.slow
def test_correction_updates_every_recorded_baseline():
    readings, results = generate_plant_data(80)
    wrong = list(results)
    wrong[45:49] = [item | {"values": {"y": 10 * item["values"]["y"]}} for item in results[45:49]]
    corrected, clean = (SensorHarness().load(readings[:40], results[:40]) for _ in range(2))
    clean.stream(readings[40:], results[40:])
    corrected.stream(readings[40:], wrong[40:])
    corrected.write_lab_results(results[45:49])
    np.testing.assert_allclose(read_recorded_baselines(corrected), read_recorded_baselines(clean))


def test_a_calibration_is_compared_with_the_mean_of_the_other_rows_in_any_order():
    readings, results = generate_plant_data(30)
    y = np.array([item["values"]["y"] for item in results])
    expected = np.sqrt(np.mean([(np.delete(y, row).mean() - y[row]) ** 2 for row in range(30)]))
    for order in (range(30), np.argsort(y)):
        tables = (
            [table[row] | {"time": format_hour(index)} for index, row in enumerate(order)]
            for table in (readings, results)
        )
        skill = SensorHarness(ordered=False).load(*tables).summary.skill["y"]
        assert (skill.baseline.name, skill.baseline.rmse) == ("mean", pytest.approx(expected))
        assert skill.last_rmse is None
