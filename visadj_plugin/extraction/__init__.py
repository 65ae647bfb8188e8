"""Road extraction from a scene: blocks, executors and resuming."""
