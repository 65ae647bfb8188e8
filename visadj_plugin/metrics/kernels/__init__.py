"""Compiled shortest-path and matching routines that all protocols share."""
