"""A streaming soft sensor: the lab's number now, and when not to trust it.

`backtest` scores a history, `SoftSensor` is a sensor in this process, and `Client` calls a running
service. Each is imported when first used, so that `tapcast --help` stays quick.
"""

lazy from tapcast.client import Client
lazy from tapcast.library.backtesting import backtest
lazy from tapcast.library.result import BacktestResult
lazy from tapcast.library.soft_sensor import SoftSensor

__all__ = ["BacktestResult", "Client", "SoftSensor", "backtest"]
