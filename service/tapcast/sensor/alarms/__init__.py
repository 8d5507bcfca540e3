"""Alarm conditions, the alarm state machine and alarm messages."""
