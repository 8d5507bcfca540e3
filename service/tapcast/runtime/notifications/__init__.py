"""Stored alarm lists, time-based alarm checks, and delivery of alarm notifications."""
