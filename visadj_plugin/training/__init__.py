"""Datasets, labels, losses and the loop."""
