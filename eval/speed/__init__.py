"""Time and memory measurements."""
