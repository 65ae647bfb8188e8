"""Training on node-link images: rendered from adjacency matrices, or cropped from labeled images."""
