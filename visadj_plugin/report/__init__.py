"""Visualization of roads on their imagery, as an interactive map or a PNG overlay."""
