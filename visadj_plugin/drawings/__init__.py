"""Extraction of nodes and an adjacency matrix from a node-link drawing."""
