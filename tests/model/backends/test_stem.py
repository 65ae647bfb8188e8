import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from visadj_plugin.model.backends.quantization import quantize_convolutions
from visadj_plugin.model.backends.stem import rewrite_stem


def build_int8_model(rng, kernel_size, stride):
    """Return a quantized stem and a float32 output convolution."""
    nodes, weights = [], []
    layers = [("input0", "stem", (8, 3, kernel_size, kernel_size), stride), ("stem", "output", (2, 8, 1, 1), 1)]
    for source, name, shape, layer_stride in layers:
        options = {"kernel_shape": shape[2:], "pads": [shape[2] // 2] * 4, "strides": [layer_stride] * 2}
        nodes.append(
            helper.make_node("Conv", [source, f"{name}.w"], [name], name, group=1, dilations=[1, 1], **options)
        )
        weights.append(numpy_helper.from_array(rng.normal(size=shape).astype(np.float32), f"{name}.w"))
    inputs = [helper.make_tensor_value_info("input0", TensorProto.FLOAT, [1, 3, "H", "W"])]
    outputs = [helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, 2, "h", "w"])]
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, "stem", inputs, outputs, weights), opset_imports=[onnx.OperatorSetIdProto(version=18)]
    )
    return quantize_convolutions(model.SerializeToString(), [rng.normal(1, 1, (3, 32, 32)).astype(np.float32)])


@pytest.mark.parametrize(("height", "width"), [(2, 2), (32, 96), (70, 6)])
def test_rewritten_stem_has_identical_output(height, width):
    rng = np.random.default_rng(height)
    original = build_int8_model(rng, 7, 2)
    rewritten = rewrite_stem(original)
    assert [8, 12, 4, 4] in [list(tensor.dims) for tensor in onnx.load_from_string(rewritten).graph.initializer]
    feed = {"input0": rng.normal(1, 1, (1, 3, height, width)).astype(np.float32)}
    actual, expected = (onnxruntime.InferenceSession(model).run(None, feed)[0] for model in (rewritten, original))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("kernel_size", "stride"), [(3, 2), (7, 1)])
def test_other_stems_are_unchanged(kernel_size, stride):
    model = build_int8_model(np.random.default_rng(0), kernel_size, stride)
    assert rewrite_stem(model) == model
