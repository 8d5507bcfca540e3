"""Statistical tests for missing-value codes, repeated lab results and target leakage."""
