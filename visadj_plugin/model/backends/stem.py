"""A faster, bit-identical form of the first convolution of a quantized CNN."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The stem of a ResNet. ONNX Runtime's direct int8 kernel needs a multiple of 4 input channels, and RGB has 3.
_STEM_ATTRIBUTES = {"kernel_shape": [7, 7], "strides": [2, 2], "pads": [3, 3, 3, 3]}
_REWRITTEN_ATTRIBUTES = {"kernel_shape": [4, 4], "strides": [1, 1], "pads": [2, 2, 1, 1]}
# From [1, 3, H, W]. Each transposition moves one axis, for which ONNX Runtime has a fast path.
_SPACE_TO_DEPTH_STEPS = (
    ("Reshape", [3, -1, 2, 0]),
    ("Transpose", [0, 2, 1, 3]),
    ("Reshape", [1, 6, 0, 0]),  # [1, 6, H / 2, W]
    ("Transpose", [0, 2, 3, 1]),
    ("Reshape", [0, 0, -1, 12]),
    ("Transpose", [0, 3, 1, 2]),  # [1, 12, H / 2, W / 2], with channels ordered by column, band and row
)


def rewrite_stem(int8_model: bytes) -> bytes:
    """Run a 7 x 7 stem of stride 2 as a 4 x 4 convolution on blocks of 2 x 2 pixels. Other models are unchanged.

    The image's height and width must be even.
    """
    proto = onnx.load_from_string(int8_model)
    graph = proto.graph
    conv = next(node for node in graph.node if node.op_type == "Conv")
    attributes = {attribute.name: attribute for attribute in conv.attribute}
    if any(name not in attributes or attributes[name].ints != values for name, values in _STEM_ATTRIBUTES.items()):
        return int8_model
    for name, values in _REWRITTEN_ATTRIBUTES.items():
        attributes[name].ints[:] = values
    producers = {node.output[0]: node for node in graph.node}
    dequantize_image, dequantize_weights = (producers[name] for name in conv.input[:2])

    weights = next(tensor for tensor in graph.initializer if tensor.name == dequantize_weights.input[0])
    kernel = np.pad(numpy_helper.to_array(weights), ((0, 0), (0, 0), (1, 0), (1, 0)))
    blocks = kernel.reshape(-1, 3, 4, 2, 4, 2).transpose(0, 5, 1, 3, 2, 4).reshape(-1, 12, 4, 4)
    weights.CopyFrom(numpy_helper.from_array(blocks, weights.name))

    for index, (operator, values) in enumerate(_SPACE_TO_DEPTH_STEPS):
        source, name = dequantize_image.input[0], f"space_to_depth_{index}"
        if operator == "Transpose":
            node = helper.make_node(operator, [source], [name], perm=values)
        else:
            graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), f"{name}_shape"))
            node = helper.make_node(operator, [source, f"{name}_shape"], [name])
        graph.node.insert(list(graph.node).index(dequantize_image), node)
        dequantize_image.input[0] = name
    del graph.value_info[:]  # the stored shapes of the image and the weights no longer hold
    return proto.SerializeToString()
