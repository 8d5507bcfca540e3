"""In-memory storage of a sensor's readings and lab results, independent of models and horizons."""
