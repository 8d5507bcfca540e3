"""The in-process Python API: `backtest` and `SoftSensor`."""
