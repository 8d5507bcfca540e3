"""Simulated plants for the demo, tests and benchmarks. They are no evidence of accuracy.

>>> simulation = Simulation(FURNACE, seed=1)
>>> simulation.spec  # the body of PUT /v1/sensors/furnace
>>> readings, lab_results = simulation.advance(600)  # JSON items, as they would have arrived
>>> table(STACK, steps=600).write_csv("stack.csv")  # as a historian would export it
"""

from tapcast.simulator.furnace import FURNACE
from tapcast.simulator.plant import Plant
from tapcast.simulator.simulation import Simulation, table
from tapcast.simulator.stack import STACK

__all__ = ["FURNACE", "STACK", "Plant", "Simulation", "table"]
