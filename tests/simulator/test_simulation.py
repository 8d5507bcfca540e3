import numpy as np
import pytest

from tapcast.schema.items import check_items
from tapcast.schema.spec import parse_spec
from tapcast.simulator import FURNACE, STACK, Simulation, table

parametrize_plants = pytest.mark.parametrize(
    "plant", [FURNACE, STACK], ids=lambda plant: plant.name
)


@parametrize_plants
def test_the_seed_alone_decides_the_items(plant):
    whole = Simulation(plant, seed=3).advance(100)
    split = Simulation(plant, seed=3)
    first, second = split.advance(37), split.advance(63)
    assert whole == (first[0] + second[0], first[1] + second[1])
    assert whole != Simulation(plant, seed=4).advance(100)


@parametrize_plants
def test_the_spec_accepts_every_item(plant):
    simulation = Simulation(plant)
    spec = parse_spec({**simulation.spec, "model": {"kind": "local"}})
    readings, results = simulation.advance(700)
    assert check_items(readings, spec, lab=False)[1] == []
    assert check_items(results, spec, lab=True)[1] == []


def test_results_come_late_and_some_out_of_order():
    simulation = Simulation(FURNACE)
    assert simulation.advance(FURNACE.lab_delay)[1] == []
    times = [result["time"] for result in simulation.advance(1000)[1]]
    assert times != sorted(times)


def test_top_thermocouple_sticks_then_fails_then_recovers():
    top_temp = table(FURNACE, 200)["top_temp"]
    assert top_temp[60:70].n_unique() == 1
    assert top_temp[70:100].null_count() == 30 == top_temp.null_count()


@pytest.mark.slow
def test_silicon_follows_the_coal_rate_with_a_lag():
    history = table(FURNACE, 20_000)
    silicon, coal = history["si"].to_numpy(), history["coal_rate"].to_numpy()
    rows = np.flatnonzero(np.isfinite(silicon))[10:]
    by_lag = [np.corrcoef(silicon[rows], coal[rows - lag])[0, 1] for lag in range(30)]
    assert 4 <= np.argmax(by_lag) <= 15
