"""Hostile or corrupt model files raise InputError."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from visadj_plugin import InputError, find_model
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.model.io.documents import read_json, read_yaml
from visadj_plugin.model.io.onnx_bundle import ONNX_FILE, read_onnx_models, serialize_onnx_models

FIXTURE = Path(__file__).with_name("format_1") / "model"


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "model")


def run_model(model_directory):
    predictor = Predictor.from_model(model_directory, device="cpu", thread_count=1)
    dense = predictor.predict_windows([np.zeros((128, 128, 3), np.uint8)])
    return predictor.predict_edges(dense, [np.array([(10.0, 10), (20, 10)])])


def build_onnx_model(node, *initializers):
    image = helper.make_tensor_value_info("input0", TensorProto.UINT8, None)
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("maps", "features")]
    nodes = [node, helper.make_node("Identity", ["maps"], ["features"])]
    graph = helper.make_graph(nodes, "graph", [image], outputs, initializers)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()


def build_constant_model(shape, value=0.0):
    fill = numpy_helper.from_array(np.float32([value]))
    node = helper.make_node("ConstantOfShape", ["shape"], ["maps"], value=fill)
    return build_onnx_model(node, numpy_helper.from_array(np.int64(shape), "shape"))


EXTERNAL_TENSOR = TensorProto(
    name="external",
    data_type=TensorProto.FLOAT,
    dims=[1],
    data_location=TensorProto.EXTERNAL,
    external_data=[{"key": "location", "value": "model.json"}],
)
EMPTY_GRAPH = helper.make_graph([], "body", [], [])
INVALID_ONNX_MODELS = {
    "external initializer": (
        build_onnx_model(helper.make_node("Identity", ["external"], ["maps"]), EXTERNAL_TENSOR),
        "external data",
    ),
    "external constant": (
        build_onnx_model(helper.make_node("Constant", [], ["maps"], value=EXTERNAL_TENSOR)),
        "external data",
    ),
    "loop": (build_onnx_model(helper.make_node("Loop", ["", ""], ["maps"], body=EMPTY_GRAPH)), "subgraph"),
    "vendor": (build_onnx_model(helper.make_node("EPContext", [], ["maps"], domain="com.microsoft")), "nonstandard"),
    "not protobuf": (b"\xff" * 40, "not an ONNX model"),
    "empty": (b"\x08\x08", "cannot be run"),
    "4 TB output": (build_constant_model([1, 1, 2**20, 2**20]), "cannot be run"),
    "wrong shape": (build_constant_model([1, 2, 4, 4]), "cannot be run"),
    "NaN": (build_constant_model([1, 2, 128, 128], np.nan), "cannot be run"),
    "features of wrong shape": (build_constant_model([1, 2, 128, 128]), "cannot be run"),
}


@pytest.mark.parametrize("case", INVALID_ONNX_MODELS)
def test_invalid_onnx_model_raises_input_error(model_directory, case):
    onnx_model, message = INVALID_ONNX_MODELS[case]
    source = find_model(model_directory)
    onnx_models = read_onnx_models(model_directory, source.settings, source.digest) | {"predict_maps": onnx_model}
    (model_directory / ONNX_FILE).write_bytes(serialize_onnx_models(onnx_models, source.settings, source.digest))
    with pytest.raises(InputError, match=f"{ONNX_FILE}.*{message}"):
        run_model(model_directory)


@pytest.mark.parametrize(
    "changes",
    [
        {"decoder": {"widths": [8, 8, 40_000]}},
        {"decoder": {"widths": [8, -8, 2**70]}},
        {"encoder": {"name": "sam-vit-h"}},
        {"head": {"width": 2048, "edge_width": 2048, "layers": 32}},
        {"head": []},
        {"format_version": None},
    ],
)
def test_settings_that_do_not_match_weights_raise_input_error(model_directory, changes):
    path = model_directory / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InputError, match=r"model\.json"):
        run_model(model_directory)


ALIAS_BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}, *a{i - 1}]\n" for i in range(1, 25))
MERGE_BOMB = "a0: &a0 {k: 1}\n" + "".join(f"a{i}: &a{i} {{<<: [*a{i - 1}, *a{i - 1}]}}\n" for i in range(1, 60))


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_json, "[" * 100_000, "nested|not JSON"),
        (read_json, "[" * 40 + "]" * 40, "nested"),
        (read_json, " " * 300_000, "exceeds 256 KiB"),
        (read_json, "1" * 5000, "not JSON"),
        (read_yaml, "[" * 600, "nested"),
        (read_yaml, "&a [*a]", "nested"),
        (read_yaml, ALIAS_BOMB, "expands to more than"),
        (read_yaml, MERGE_BOMB, "nested|expands to more than"),
        (read_yaml, "a: !!python/name:print", "not YAML"),
        (read_yaml, "a: !!bool maybe", "not YAML"),
        (read_yaml, "a: !!timestamp never", "not YAML"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_hostile_settings_file_raises_input_error(tmp_path, read, text, message):
    (tmp_path / "settings").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "settings")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("read", [read_json, read_yaml])
def test_settings_file_with_byte_order_mark_is_read(tmp_path, read, encoding):
    (tmp_path / "settings").write_text('{"a": 1}\r\n', encoding)
    assert read(tmp_path / "settings") == {"a": 1}
