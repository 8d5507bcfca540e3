"""Simulated windows for the numerical benchmarks, and the options that size them."""

import argparse
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from scipy.signal import lfilter

from tapcast_solvers.contract import Kind
from tapcast_solvers.samples import Samples

SIZES = (100, 1000)
INPUTS = (30,)
QUERIES = 50
MAX_TUNING_SAMPLES = 500


def simulate(count: int, features: int, memory: float = 0.9) -> Samples:
    """Return AR(1) features, and a nonlinear function of four of them plus drift and noise."""
    shocks = np.random.default_rng(0).normal(size=(count, features + 2))
    autoregressive = lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks, axis=0)
    x, drift, noise = autoregressive[:, :features], autoregressive[:, -2], shocks[:, -1]
    y = x[:, 0] + np.sin(x[:, 1]) + 0.5 * x[:, 2] * x[:, 3] + 0.3 * drift + 0.3 * noise
    return Samples.from_arrays(np.ascontiguousarray(x), y)


def tune_on_simulated_samples(kind: Kind[Any], size: int, inputs: int) -> tuple[Any, Samples]:
    """Return tuned parameters, and `size` + `QUERIES` samples in the kind's feature layout."""
    layout = kind.build_layout(inputs, 0.0)
    samples = simulate(size + QUERIES, len(layout.inputs))
    return kind.tune(samples[: min(size, MAX_TUNING_SAMPLES)], layout, None), samples


def build_configuration_parser(
    description: str | None, kinds: list[str]
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--kinds", nargs="*", default=kinds, choices=kinds)
    parser.add_argument("--inputs", nargs="+", type=int, default=INPUTS)
    parser.add_argument("--windows", nargs="+", type=int, default=SIZES)
    return parser


def iter_configurations(options: argparse.Namespace) -> Iterator[tuple[str, int, int]]:
    return product(options.kinds, options.inputs, options.windows)
