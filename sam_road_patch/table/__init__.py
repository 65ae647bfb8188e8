"""The comparison of both heads inside a checkout: the road table of the VisAdj paper."""
