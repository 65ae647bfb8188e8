"""Training data: labelled regions, and augmented crops of them."""
