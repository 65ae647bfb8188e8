"""Conversion of a road mask to the graph of its center lines."""
