"""The graph head interface."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from visadj_plugin.model.heads.pipelines import Edges, run_head
from visadj_plugin.model.settings import HeadSettings

__all__ = ["Edges", "GraphHead", "move_to_device"]


class GraphHead(nn.Module):
    """A head whose stages are methods on tensors. Its registered pipeline calls them in order."""

    def __init__(self, settings: HeadSettings, stride: int):
        super().__init__()
        self.settings, self.stride = settings, stride

    def forward(self, features: Tensor, maps: Tensor, points: Sequence[np.ndarray]) -> Edges:
        """Score edges between each window's `points` [n, 2], from `features` [B, C, h, w] and `maps` [B, 2, H, W]."""
        return run_head(self.run_stage, self.settings, features, maps, points)

    def run_stage(self, name: str, *inputs: Any) -> Sequence[Tensor]:
        """Call the method `name`, with `inputs` transferred to the device of the first, which is a tensor."""
        return getattr(self, name)(*move_to_device(inputs, inputs[0]))


def move_to_device(arrays: Iterable[np.ndarray | Tensor], reference: Tensor) -> list[Tensor]:
    """Return `arrays` as tensors on the device of `reference`."""
    return [torch.as_tensor(array, device=reference.device) for array in arrays]
