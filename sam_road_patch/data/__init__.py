"""Datasets, tiles and crops for upstream's SatMapDataset."""
