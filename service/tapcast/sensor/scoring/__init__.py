"""Scores predictions against lab results and compares them with simple baselines."""
