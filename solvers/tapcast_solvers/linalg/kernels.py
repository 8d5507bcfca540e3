"""Kernels between rows of standardised features."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tapcast_solvers.samples import Floats

BLOCK_SIZE = 64  # kernel matrix rows computed at once, to fit the CPU cache


class Kernel(Protocol):
    """A symmetric function of two points. A point is a row, and may hold a time."""

    def __call__(self, a: Floats, b: Floats) -> Floats:
        """Return the (len(a), len(b)) kernel matrix as a new array."""

    def compute_diagonal(self, a: Floats) -> Floats:
        """Return k(x, x) for each row x of `a`."""


def iter_upper_blocks(count: int) -> Iterator[tuple[slice, slice]]:
    """Yield the row and column slices of blocks covering a square matrix's upper triangle."""
    for start in range(0, count, BLOCK_SIZE):
        yield slice(start, start + BLOCK_SIZE), slice(start, None)


def multiply_kernel(kernel: Kernel, a: Floats, b: Floats, vector: Floats) -> Floats:
    """Return kernel(a, b) @ vector, without materialising the whole matrix."""
    product = np.empty(len(a))
    for start in range(0, len(a), BLOCK_SIZE):
        product[start : start + BLOCK_SIZE] = kernel(a[start : start + BLOCK_SIZE], b) @ vector
    return product


def compute_squared_norms(a: Floats) -> Floats:
    norms: Floats = np.einsum("ij,ij->i", a, a)
    return norms


def compute_squared_distances(a: Floats, b: Floats) -> Floats:
    """Return the (len(a), len(b)) squared distances, using one product and no temporary matrix."""
    distances: Floats = (-2 * a) @ b.T
    distances += compute_squared_norms(a)[:, None]
    distances += compute_squared_norms(b)
    np.maximum(distances, 0, out=distances)
    return distances


@dataclass(frozen=True)
class Rbf:
    """exp(-‖x - x'‖² / σ²)"""

    sigma2: float

    def __call__(self, a: Floats, b: Floats) -> Floats:
        values = compute_squared_distances(a, b)
        values /= -self.sigma2
        # Beyond this, products of values are subnormal numbers, which are very slow.
        np.maximum(values, -100, out=values)
        return np.exp(values, out=values)

    def compute_diagonal(self, a: Floats) -> Floats:
        return np.ones(len(a))


@dataclass(frozen=True)
class Linear:
    """x·x' / σ²"""

    sigma2: float

    def __call__(self, a: Floats, b: Floats) -> Floats:
        return self._transform_products((a / self.sigma2) @ b.T)

    def compute_diagonal(self, a: Floats) -> Floats:
        return self._transform_products(compute_squared_norms(a) / self.sigma2)

    def _transform_products(self, products: Floats) -> Floats:
        return products


@dataclass(frozen=True)
class Polynomial(Linear):
    """(1 + x·x' / σ²) ^ degree"""

    degree: int = 2

    def _transform_products(self, products: Floats) -> Floats:
        products += 1
        products **= self.degree
        return products


@dataclass(frozen=True)
class Sigmoid(Linear):
    """tanh(1 + x·x' / σ²), which is not positive definite."""

    def _transform_products(self, products: Floats) -> Floats:
        products += 1
        return np.tanh(products, out=products)


POSITIVE_KERNELS = ("rbf", "linear", "polynomial")


def make_kernel(name: str, sigma2: float, degree: int = 2) -> Kernel:
    kernels: dict[str, Kernel] = {
        "rbf": Rbf(sigma2),
        "linear": Linear(sigma2),
        "polynomial": Polynomial(sigma2, degree),
        "sigmoid": Sigmoid(sigma2),
    }
    return kernels[name]
