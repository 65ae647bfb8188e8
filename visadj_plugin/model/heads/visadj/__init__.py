"""The VisAdj graph head."""
