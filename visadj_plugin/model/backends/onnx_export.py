"""Export of a PyTorch model to ONNX models, which run faster on a CPU and do not require torch."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from visadj_plugin.model.backends.onnx_backend import OnnxBackend
from visadj_plugin.model.backends.quantization import quantize_convolutions, quantize_dynamic_matmul
from visadj_plugin.model.backends.stem import rewrite_stem
from visadj_plugin.model.heads.base import GraphHead, move_to_device
from visadj_plugin.model.heads.pipelines import run_head
from visadj_plugin.model.network import RoadModel
from visadj_plugin.model.registry import ENCODERS, get_head_entry
from visadj_plugin.model.settings import ModelSettings

log = logging.getLogger(__name__)

_MAX_PARAMETER_COUNT = 250_000_000  # an ONNX model must fit in 2 GB, and the exporter makes several copies
_MAX_INT8_ERROR = 0.1  # relative L1 error of the road map, above which float32 is kept


class _MethodModule(nn.Module):
    """Exposes a method of `module` as `forward`, the only method that can be exported."""

    def __init__(self, module: nn.Module, method_name: str):
        super().__init__()
        self.module, self.method_name = module, method_name

    def forward(self, *inputs: Tensor) -> Tensor:
        return getattr(self.module, self.method_name)(*inputs)


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Silence the exporter and the quantizer, which log through the root logger."""
    previous_level, handler = logging.root.manager.disable, logging.NullHandler()
    logging.disable(logging.WARNING)
    logging.root.addHandler(handler)  # with no handler, their first message would install a permanent one
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.removeHandler(handler)
        logging.disable(previous_level)


def _export_method(module: nn.Module, method_name: str, inputs: Sequence[Tensor], *, dynamic: bool = True) -> bytes:
    """With `dynamic`, every size that the method does not fix is symbolic. Inputs are named by their index."""
    shapes = tuple(dict.fromkeys(range(tensor.ndim), torch.export.Dim.AUTO) for tensor in inputs)
    with _suppress_warnings():
        program = torch.onnx.export(
            _MethodModule(module, method_name).eval(),
            tuple(tensor.contiguous().clone() for tensor in inputs),
            input_names=[f"input{index}" for index in range(len(inputs))],
            dynamic_shapes=(shapes,) if dynamic else None,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, which contain local paths
    return proto.SerializeToString()


def _export_head(head: GraphHead, features: Tensor, maps: Tensor) -> dict[str, bytes]:
    """Run the head's pipeline on random nodes, and export each stage that it calls."""
    onnx_models = {}

    def export_stage(name: str, *inputs: Tensor) -> Sequence[Tensor]:
        onnx_models[name] = _export_method(head, name, move_to_device(inputs, features))
        return head.run_stage(name, *inputs)

    points = np.random.default_rng(0).uniform(0, head.settings.reach, (101, 2))
    run_head(export_stage, head.settings, features, torch.ones_like(maps), [points])
    return onnx_models


def _quantize_segmentation(onnx_model: bytes, settings: ModelSettings, samples: Sequence[np.ndarray]) -> bytes:
    """Return `onnx_model` in int8, or unchanged if the road map's error on `samples` is too large."""
    with _suppress_warnings():
        if ENCODERS[settings.encoder.name].is_transformer:
            int8_model = quantize_dynamic_matmul(onnx_model)
        else:
            int8_model = rewrite_stem(quantize_convolutions(onnx_model, samples))
    float_maps, int8_maps = (
        OnnxBackend({"predict_maps": variant}, settings.head, 1).predict_maps(np.stack(samples))[0][:, 1]
        for variant in (onnx_model, int8_model)
    )
    error = np.abs(float_maps - int8_maps).sum() / float_maps.sum()
    use_int8 = error <= _MAX_INT8_ERROR
    log.info("Int8 changes the road map by %.1f%%; exporting %s.", 100 * error, "int8" if use_int8 else "float32")
    return int8_model if use_int8 else onnx_model


@torch.no_grad()
def export_onnx_models(model: RoadModel, samples: Sequence[np.ndarray] = ()) -> dict[str, bytes] | None:
    """Return the models for `OnnxBackend`, or None if `model` is too large or its head has no pipeline.

    `samples` are typical uint8 RGB windows [H, W, 3] of one size, on which int8 is calibrated. With none, the
    models are float32.
    """
    settings = model.settings
    has_pipeline = model.head is None or get_head_entry(settings.head.kind).pipeline
    if not has_pipeline or sum(parameter.numel() for parameter in model.parameters()) > _MAX_PARAMETER_COUNT:
        return None
    model, size = model.cpu().eval(), settings.window
    height, width = (2 * size, 3 * size) if settings.any_window else (size, size)
    image = torch.zeros(1, height, width, 3, dtype=torch.uint8)
    segmentation = _export_method(model, "predict_maps", [image], dynamic=settings.any_window)
    maps, features = model.predict_maps(image)
    head_models = {} if model.head is None else _export_head(model.head, features, maps)
    if len(samples):
        segmentation = _quantize_segmentation(segmentation, settings, samples)
    return {"predict_maps": segmentation, **head_models}
