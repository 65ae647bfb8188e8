"""Sat2Graph's APLS and TOPO, which the published tables use. Their defects are reproduced deliberately."""
