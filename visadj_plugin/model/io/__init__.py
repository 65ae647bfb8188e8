"""Model directories, checkpoints and weight files."""
