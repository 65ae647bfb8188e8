"""Graph heads, which predict the edges between nodes."""
