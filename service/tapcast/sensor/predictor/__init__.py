"""The predictor for one target, horizon and model: features, training, intervals and tuning."""
