"""Int8 quantization of ONNX models."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper
from onnx.helper import get_node_attr_value
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static
from torch import Tensor
from torch.nn import functional

_LEVEL_COUNT = 64  # on each side of zero; 7-bit weights cannot overflow on a CPU without VNNI
_PATCH_COUNT = 512  # per sample and convolution
_DAMPING = 1e-3


def quantize_convolutions(onnx_model: bytes, samples: Sequence[np.ndarray]) -> bytes:
    """Quantize a CNN statically. The typical inputs `samples` calibrate activation ranges and weight rounding."""
    proto, feeds = onnx.load_from_string(onnx_model), ({"input0": sample[None]} for sample in samples)
    # 256 logit levels would flatten a road's ridge, so the last convolution stays in float32.
    last = max(index for index, node in enumerate(proto.graph.node) if node.op_type == "Conv")
    _round_weights(proto, [node for node in proto.graph.node[:last] if node.op_type == "Conv"], samples)
    with tempfile.TemporaryDirectory() as directory:
        quantize_static(
            proto,
            path := Path(directory, "int8.onnx"),
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool", "Resize"],
            nodes_to_exclude=[node.name for node in proto.graph.node[last:]],
            per_channel=True,
            reduce_range=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
        )
        return path.read_bytes()


def quantize_dynamic_matmul(onnx_model: bytes) -> bytes:
    """Quantize a transformer's matrix products. Its activations vary too much for static ranges."""
    proto = onnx.load_from_string(onnx_model)
    del proto.graph.value_info[:]  # the quantizer transposes weights, which invalidates the stored shapes
    with tempfile.TemporaryDirectory() as directory:
        quantize_dynamic(proto, path := Path(directory, "int8.onnx"), ["MatMul"], per_channel=True, reduce_range=True)
        return path.read_bytes()


def _round_weights(proto: onnx.ModelProto, convs: list[onnx.NodeProto], samples: Sequence[np.ndarray]) -> None:
    """Round the weights to the quantizer's grid in place, with GPTQ instead of round-to-nearest."""
    initializers = {tensor.name: tensor for tensor in proto.graph.initializer}
    convs = [conv for conv in convs if conv.input[1] in initializers and get_node_attr_value(conv, "group") == 1]
    names = list({conv.input[0]: None for conv in convs})
    probe = onnx.ModelProto()
    probe.CopyFrom(proto)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    moments, generator = [torch.zeros(()) for _ in convs], torch.Generator().manual_seed(0)
    for sample in samples:
        inputs = dict(zip(names, session.run(names, {"input0": sample[None]}), strict=True))
        for index, conv in enumerate(convs):
            kernel, activations = initializers[conv.input[1]].dims[2:], torch.from_numpy(inputs[conv.input[0]])
            conv_options = (get_node_attr_value(conv, name)[:2] for name in ("dilations", "pads", "strides"))
            patches = functional.unfold(activations, tuple(kernel), *conv_options)[0]
            patches = patches[:, torch.randperm(patches.shape[1], generator=generator)[:_PATCH_COUNT]]
            moments[index] = moments[index] + patches @ patches.T
    for conv, moment in zip(convs, moments, strict=True):
        tensor = initializers[conv.input[1]]
        weights = torch.tensor(numpy_helper.to_array(tensor))
        rounded = quantize_weights_gptq(weights.flatten(1), moment).reshape(weights.shape)
        tensor.CopyFrom(numpy_helper.from_array(rounded.numpy(), tensor.name))


def quantize_rows(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the nearest int8 levels [O, I] of `weights` [O, I], and the scale [O, 1] of each row."""
    scale = weights.abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / _LEVEL_COUNT
    return (weights / scale).round().to(torch.int8), scale


def quantize_weights_gptq(weights: Tensor, moment: Tensor) -> Tensor:
    """Round each row of `weights` [O, I] to its own grid, minimizing output error for second `moment` [I, I].

    The weights not yet rounded compensate each rounding error (GPTQ, Frantar et al. 2023). With round-to-nearest,
    an edge filter no longer sums to zero, so on a dark scene it responds more to brightness than to edges.
    """
    moment = moment.double() + (_DAMPING * moment.diag().mean() + 1e-12) * torch.eye(len(moment))
    cholesky_factor = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(moment)), upper=True).float()
    _, step = quantize_rows(weights)
    steps = (weights / step).T.contiguous()
    # The quantizer derives the scale from a row's largest weight, so that weight must not change.
    is_fixed, errors = steps.abs() > _LEVEL_COUNT - 1e-3, torch.zeros_like(steps)
    for column, values in enumerate(steps):
        target = values - cholesky_factor[:column, column] @ errors[:column]
        values.copy_(torch.where(is_fixed[column], values, target).round().clamp(-_LEVEL_COUNT, _LEVEL_COUNT))
        errors[column] = (target - values) / cholesky_factor[column, column]
    return steps.T * step
