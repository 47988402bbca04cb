"""Defaults that `--help` shows, kept apart so that it imports nothing heavy."""

ERROR_MARGIN = 100.0  # percent
LATENCY_MARGIN = 20.0
MAX_BUILDS = 300  # of `diagnose`
