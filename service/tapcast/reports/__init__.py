"""Rendering of backtest and period reports as self-contained HTML files."""
