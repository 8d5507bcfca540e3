"""Synthetic data for the HTTP tests: y = a + b, with a row every ten minutes."""

import math

from tapcast.schema.times import MINUTE, format_time, parse_time

START = parse_time("2024-01-01T00:00:00Z")
FIXED_SPEC = {
    "inputs": ["a", "b"],
    "targets": ["y"],
    "lab_delay": "0s",
    "model": {"kind": "local", "penalty": 100, "sigma2": 10, "lags": 0},
}


def format_row_time(row):
    return format_time(START + round(row * 10 * MINUTE))


def make_inputs(row):
    return {"a": round(5 + math.sin(row), 3), "b": round(5 + math.cos(1.7 * row), 3)}


def make_reading(row):
    return {"time": format_row_time(row), "values": make_inputs(row)}


def make_lab_result(row):
    return {"time": format_row_time(row), "values": {"y": round(sum(make_inputs(row).values()), 3)}}


def assert_problem(response, status):
    """Assert that `response` is a problem with `status`, and return its detail."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    return response.json()["detail"]
