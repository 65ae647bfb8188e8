"""Road class and bridge targets, from the OpenStreetMap fields `highway` and `bridge` of a label layer."""

import numpy as np

from visadj_plugin.geo.highways import classify_highways
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.road_classes import ROAD_CLASSES

_FALSE_VALUES = {"", "0", "0.0", "f", "false", "n", "no", "nan", "none"}


def encode_label_attributes(graph: Graph) -> Graph:
    """Return `graph` with only `class_probabilities` [E, 4] and `bridge` [E], if it has their source fields.

    The probabilities of an unknown class are all zero.
    """
    fields = {name.lower(): values for name, values in graph.edge_attributes.items()}
    attributes = {}
    if "highway" in fields:
        class_indices = classify_highways(fields["highway"])
        attributes["class_probabilities"] = (class_indices[:, None] == np.arange(len(ROAD_CLASSES))).astype(float)
    if "bridge" in fields:
        is_bridge = [str(value).strip().lower() not in _FALSE_VALUES for value in fields["bridge"]]
        attributes["bridge"] = np.array(is_bridge, float)
    return Graph(graph.nodes, graph.edges, graph.confidence, attributes)
