"""A labeled image, and the protocol of a sample source."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from visadj_plugin.graph.core import Graph

NODE_STROKE_VALUE = 0.4  # The stroke map's value inside a node, which may occlude an edge.


@dataclass(frozen=True)
class Sample:
    """Uint8 RGB `image` [H, W, 3] and its graph.

    `strokes` [H, W] is 255 on visible edges, and `radius` is half a node's height. Only synthetic drawings have them.
    """

    image: np.ndarray
    truth: Graph
    strokes: np.ndarray | None = None
    radius: float = 0.0


class SampleSource(Protocol):
    def iter_samples(self, rng: np.random.Generator) -> Iterator[Sample]:
        """Yield samples indefinitely."""
        ...
