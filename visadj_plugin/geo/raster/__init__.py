"""Raster input: files, mosaics, resampling and normalization."""
