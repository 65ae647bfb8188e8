"""Comparison of one road network with another. This module imports nothing, so the command line can use it."""

PROTOCOLS = ("general", "cityscale", "spacenet", "challenge")
DIFF_STATUSES = ("new", "missing", "matched")
DEFAULT_DIFF_TOLERANCE_M = 12.0
