"""Rasters in, vectors out: the only package that handles a CRS."""
