"""Labelled datasets: layouts, labels and splits."""
