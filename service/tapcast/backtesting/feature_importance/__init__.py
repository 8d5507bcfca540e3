"""Feature importance for input selection: drop-column importance and lag analysis."""
