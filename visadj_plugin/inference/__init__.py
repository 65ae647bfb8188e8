"""Prediction of a graph from image windows."""
