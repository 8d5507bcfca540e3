"""Input, output and storage types: specs, items, events, predictions and times."""
