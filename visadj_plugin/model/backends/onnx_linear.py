"""A transformer's linear layers in ONNX Runtime, for a PyTorch model that has no exported ONNX models.

On an AMD CPU, MKL (PyTorch's BLAS) multiplies float32 matrices more slowly than ONNX Runtime. On any
CPU, ONNX Runtime can also multiply them in int8.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from onnx import numpy_helper, parser
from onnxruntime import InferenceSession
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from visadj_plugin.model.backends.onnx_backend import create_session
from visadj_plugin.model.backends.quantization import quantize_rows

_MAX_THREAD_COUNT = 4  # the two libraries have separate thread pools, which compete for cores
_GEMM_MODEL = """
<ir_version: 8, opset_import: ["": 18]>
linear (float[M, K] inputs, float[N, K] weight, float[N] bias) => (float[M, N] outputs) {
    outputs = Gemm<transB = 1>(inputs, weight, bias)
}
"""
_INT8_MODEL = """
<ir_version: 8, opset_import: ["": 18, "com.microsoft": 1]>
linear (float[M, K] inputs) => (float[M, N] outputs) {
    outputs = com.microsoft.DynamicQuantizeMatMul(inputs, weight, scale, "", bias)
}
"""


def is_onnx_linear_faster() -> bool:
    """Return whether PyTorch uses MKL on an AMD CPU, with few threads."""
    is_amd = "AMD" in getattr(torch.cpu, "get_capabilities", dict[str, str])().get("cpu_name", "")
    return is_amd and torch.backends.mkl.is_available() and torch.get_num_threads() <= _MAX_THREAD_COUNT


class OnnxLinearMode(TorchFunctionMode):
    """In this context, `functional.linear` with a bias runs in ONNX Runtime. It is for inference on the CPU.

    With `int8`, each layer's weights are quantized at its first call, and its inputs at every call.
    """

    def __init__(self, *, int8: bool = False) -> None:
        super().__init__()
        self.int8 = int8
        self.session = create_session(parser.parse_model(_GEMM_MODEL).SerializeToString(), torch.get_num_threads())
        self.get_int8_session = cache(_create_int8_session)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: tuple = (), keywords: dict | None = None
    ) -> Any:
        if function is not functional.linear or len(arguments) != 3 or arguments[2] is None:
            return function(*arguments, **keywords or {})
        inputs, weight, bias = (tensor.numpy(force=True) for tensor in arguments)
        feeds = {"inputs": inputs.reshape(-1, weight.shape[1])}
        if self.int8:
            (outputs,) = self.get_int8_session(*arguments[1:]).run(None, feeds)
        else:
            (outputs,) = self.session.run(None, feeds | {"weight": weight, "bias": bias})
        return torch.from_numpy(outputs.reshape(*inputs.shape[:-1], len(bias)))


def _create_int8_session(weight: Tensor, bias: Tensor) -> InferenceSession:
    levels, scale = quantize_rows(weight)
    proto = parser.parse_model(_INT8_MODEL)
    for name, tensor in {"weight": levels.T, "scale": scale[:, 0], "bias": bias}.items():
        proto.graph.initializer.append(numpy_helper.from_array(tensor.numpy(force=True), name))
    return create_session(proto.SerializeToString(), torch.get_num_threads())
