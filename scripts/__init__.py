"""Development scripts. They are not installed."""
