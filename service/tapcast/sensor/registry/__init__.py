"""A sensor's models: the live predictors, the challenger and model versions."""
