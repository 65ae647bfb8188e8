"""The graph type and algorithms on it. This package uses no CRS and does not import torch."""
