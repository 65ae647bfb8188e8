"""The objects that a patched script uses in place of the upstream ones."""
