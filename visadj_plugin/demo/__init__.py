"""A synthetic town, for a first run without input data."""
