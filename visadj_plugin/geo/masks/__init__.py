"""Road masks: interpretation of their values, and vectorization."""
