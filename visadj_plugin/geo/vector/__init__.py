"""Vector input and output."""
