"""The road attributes that a decoder with `attributes` predicts: its last feature channels are their logits."""

import numpy as np

from visadj_plugin.graph.road_classes import ROAD_CLASSES

ATTRIBUTE_COUNT = len(ROAD_CLASSES) + 1
ATTRIBUTE_CHANNELS = slice(-ATTRIBUTE_COUNT, None)
CLASS_CHANNELS = slice(-ATTRIBUTE_COUNT, -1)
BRIDGE_CHANNEL = -1


def decode_attributes(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the class probabilities [..., 4] and the bridge probability [...] of `logits` [..., ATTRIBUTE_COUNT]."""
    class_logits = logits[..., CLASS_CHANNELS]
    class_odds = np.exp(class_logits - class_logits.max(axis=-1, keepdims=True))
    return class_odds / class_odds.sum(axis=-1, keepdims=True), (1 + np.tanh(logits[..., BRIDGE_CHANNEL] / 2)) / 2
