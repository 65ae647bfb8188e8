"""Comparison of extracted roads with an existing map."""
