"""The road classes that models predict."""

# The column order of the edge attribute `class_probabilities`.
ROAD_CLASSES = ("major", "residential", "service", "track")
