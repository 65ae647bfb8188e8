"""Reimplementations of the VisAdj paper's baselines for drawings, from their published descriptions."""
