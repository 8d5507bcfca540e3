"""Periodic tasks, retry delays, threads and worker processes. It knows no sensor or store."""
