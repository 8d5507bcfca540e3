"""Run sensors on a store: locking, log replay, snapshots, background tuning and tag routing."""
