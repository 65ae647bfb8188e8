import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from visadj_plugin.model.backends.quantization import quantize_convolutions, quantize_weights_gptq


@pytest.mark.parametrize("seed", range(5))
def test_gptq_stays_on_grid_and_has_lower_error_than_nearest_rounding(seed):
    generator = torch.Generator().manual_seed(seed)
    weights = torch.randn(8, 60, generator=generator)
    inputs = torch.randn(60, 6, generator=generator) @ torch.randn(6, 500, generator=generator)
    rounded = quantize_weights_gptq(weights, inputs @ inputs.T)
    step = weights.abs().amax(dim=1, keepdim=True) / 64
    assert torch.allclose(rounded.abs().amax(dim=1, keepdim=True) / 64, step)
    assert torch.allclose(rounded / step, (rounded / step).round(), atol=1e-4)
    nearest = (weights / step).round() * step
    assert ((rounded - weights) @ inputs).norm() < 0.5 * ((nearest - weights) @ inputs).norm()


def test_gptq_handles_zero_inputs_and_zero_filters():
    weights = torch.tensor([[0.0, 0.0, 0.0], [64.0, 1.4, -2.6]])
    assert quantize_weights_gptq(weights, torch.zeros(3, 3)).tolist() == [[0, 0, 0], [64, 1, -3]]


def test_quantized_edge_filter_has_no_response_to_constant_input():
    # With round-to-nearest, this filter sums to 3 steps and not to 0.
    edge = np.array([64, -8.4, -8.4, -8.4, -8.4, -8.4, -8.4, -8.4, -5.2], np.float32).reshape(1, 1, 3, 3) / 64
    conv_options = {"group": 1, "dilations": [1, 1], "pads": [0] * 4, "strides": [1, 1]}
    nodes = [
        helper.make_node("Conv", ["input0", "edge"], ["edges"], "first", **conv_options),
        helper.make_node("Conv", ["edges", "one"], ["output"], "last", **conv_options),
    ]
    value_infos = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1, "h", "w"])] for name in ("input0", "output")
    ]
    weights = [numpy_helper.from_array(edge, "edge"), numpy_helper.from_array(np.ones((1,) * 4, np.float32), "one")]
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, "edges", *value_infos, weights), opset_imports=[onnx.OperatorSetIdProto(version=18)]
    )
    rng = np.random.default_rng(0)
    samples = [rng.normal(level, 0.05, (1, 32, 32)).astype(np.float32) for level in np.linspace(-2, 2, 9)]
    session = onnxruntime.InferenceSession(quantize_convolutions(model.SerializeToString(), samples))
    (response,) = session.run(None, {"input0": np.full((1, 1, 8, 8), -2, np.float32)})
    assert np.abs(response).max() < 0.01
