"""The PyTorch backend, which runs on any device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from visadj_plugin.errors import InputError
from visadj_plugin.model.backends.base import Backend, WindowEdges, split_edges
from visadj_plugin.model.backends.onnx_linear import OnnxLinearMode, is_onnx_linear_faster
from visadj_plugin.model.backends.torch_nodes import find_batch_nodes
from visadj_plugin.model.network import RoadModel
from visadj_plugin.model.registry import ENCODERS
from visadj_plugin.model.settings import NodeSettings, Thresholds

_MAX_BATCH_PIXELS = 1 << 25  # larger batches gain no throughput, and delay the first result
# Upper estimates of the peak device memory of all stages, in float32.
_CNN_BYTES_PER_PIXEL, _TRANSFORMER_BYTES_PER_PIXEL = 384, 4096
# While one batch is on the device, the others build index tables and decode graphs on the host.
_CONCURRENT_CUDA_BATCH_COUNT = 4


def _get_free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return (torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()) // 2  # shared with the host
    return 2 << 30


class TorchBackend(Backend):
    """Runs `model` on `device`. On an accelerator, a batch stays there from pixels to edge scores.

    `int8` quantizes the linear layers of a transformer encoder, on the CPU only.
    """

    def __init__(self, model: RoadModel, device: str = "cpu", *, int8: bool = False):
        self.device = torch.device(device)
        self.model = model.to(self.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        if self.device.type == "cuda":  # the other devices are not thread-safe
            self.concurrent_batch_count = _CONCURRENT_CUDA_BATCH_COUNT
        is_transformer = ENCODERS[model.settings.encoder.name].is_transformer
        use_onnx_linear = self.device.type == "cpu" and is_transformer and (int8 or is_onnx_linear_faster())
        self.linear_mode = OnnxLinearMode(int8=int8) if use_onnx_linear else nullcontext()
        if self.device.type != "cpu":
            bytes_per_pixel = _TRANSFORMER_BYTES_PER_PIXEL if is_transformer else _CNN_BYTES_PER_PIXEL
            free_pixels = _get_free_memory(self.device) // (bytes_per_pixel * self.concurrent_batch_count)
            self.batch_pixels = min(max(free_pixels, 1), _MAX_BATCH_PIXELS)

    @contextmanager
    def _run_inference(self, window_count: int) -> Iterator[None]:
        try:
            with torch.inference_mode():
                yield
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"device={str(self.device)!r} ran out of memory on a batch of {window_count} windows. "
                "Lower --batch-size, or set --device to cpu."
            ) from error

    def move_to_device(self, array: np.ndarray) -> Tensor:
        """See `Backend.move_to_device`."""
        return torch.as_tensor(array, device=self.device)

    def predict_maps(self, images: np.ndarray) -> tuple[Tensor, Tensor]:
        """See `Backend.predict_maps`."""
        autocast = torch.autocast("cuda", enabled=self.device.type == "cuda")
        with self._run_inference(len(images)), autocast, self.linear_mode:
            return self.model.predict_maps(self.move_to_device(images))

    def find_nodes(self, maps: Tensor, settings: NodeSettings, thresholds: Thresholds) -> list[np.ndarray]:
        """See `Backend.find_nodes`. The parallel form does more work, so it is used only for batches."""
        if not self.batch_pixels:
            return super().find_nodes(maps, settings, thresholds)
        with self._run_inference(len(maps)):
            return find_batch_nodes(torch.as_tensor(maps, device=self.device), settings, thresholds)

    def predict_edges(self, features: Tensor, maps: Tensor, points: Sequence[np.ndarray]) -> list[WindowEdges]:
        """See `Backend.predict_edges`."""
        with self._run_inference(len(points)):
            return split_edges(self.model.head(features, maps, points), len(points))
