"""Backtesting: historical replay, scoring, parameter search and feature importance."""
