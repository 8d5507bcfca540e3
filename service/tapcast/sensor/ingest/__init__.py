"""The write path: validation, clock-jump detection and conversion of batches to events."""
