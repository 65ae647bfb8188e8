"""Modules that replace upstream's `bilinear_sampler` and `topo_net` without changing any `state_dict` key.

Upstream's `forward` never exposes the image embeddings. `PassThroughSampler` and the head adapters return them
in the position of the edge logits.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sam_road_patch.head import VisAdjTopoNet


class _RedirectCudaMode(TorchFunctionMode):
    """Redirects `.cuda()`, `.to("cuda")` and `device="cuda"` to `device`."""

    def __init__(self, device: torch.device):
        self.device = device

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func is Tensor.cuda or (func is Tensor.to and args[1:] == ("cuda",)):
            return args[0].to(self.device)
        if kwargs and kwargs.get("device") == "cuda":
            kwargs = kwargs | {"device": self.device}
        return func(*args, **kwargs or {})


class DeviceAgnosticSampler(nn.Module):
    """Runs upstream's sampler, which hard-codes CUDA, on the device of the embeddings."""

    def __init__(self, sampler: nn.Module):
        super().__init__()
        self.sampler = sampler

    def forward(self, embeddings: Tensor, *inputs: Tensor) -> Any:
        if embeddings.is_cuda:
            return self.sampler(embeddings, *inputs)
        with _RedirectCudaMode(embeddings.device):
            return self.sampler(embeddings, *inputs)


class PassThroughSampler(nn.Module):
    """SAM-Road++ passes `masks` and unpacks three results. SAM-Road passes none and expects one."""

    def forward(self, embeddings: Tensor, points: Tensor, masks: Tensor | None = None) -> Any:
        return embeddings if masks is None else (embeddings, points, embeddings)


class DisabledHead(nn.Module):
    """Keeps the parameters of `head` in checkpoints, without running it."""

    def __init__(self, head: nn.Module):
        super().__init__()
        for name, child in head.named_children():
            self.add_module(name, child)

    def forward(self, points: Tensor, embeddings: Tensor, *unused: Tensor) -> tuple[Tensor, Tensor]:
        return embeddings, embeddings


class VisAdjAdapter(VisAdjTopoNet):
    """Disabled inside upstream's `forward`. The model calls `predict_edges` afterwards."""

    predict_edges = VisAdjTopoNet.forward
    forward = DisabledHead.forward  # type: ignore[assignment]
