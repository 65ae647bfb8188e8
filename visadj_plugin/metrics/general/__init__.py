"""APLS and TOPO as means over the length of the roads, in metres, for any network."""
