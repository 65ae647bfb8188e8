"""`format_1/` was written by release 0.4.0. `expected.npz` has that release's graphs for `image.png`."""

import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.tiny_sam import shrink_sam
from visadj_plugin import Graph, InputError, extract_roads, find_model, length_f1
from visadj_plugin.model.backends.onnx_backend import OnnxBackend
from visadj_plugin.model.heads.visadj.head import VisAdjHead
from visadj_plugin.model.io import migration
from visadj_plugin.model.io.onnx_bundle import read_onnx_models
from visadj_plugin.model.io.serialization import save_model
from visadj_plugin.model.io.weights import read_checkpoint
from visadj_plugin.model.network import RoadModel
from visadj_plugin.model.settings import HeadSettings, ModelSettings

FIXTURES = Path(__file__).with_name("format_1")


def load_expected_graph(name):
    with np.load(FIXTURES / "expected.npz") as arrays:
        return Graph(*(arrays[f"{name}_{field}"] for field in ("nodes", "edges", "confidence")))


def assert_expected_roads(model, name):
    actual, expected = extract_roads(FIXTURES / "image.png", model=model).graph, load_expected_graph(name)
    # The tolerances allow for the rounding of another CPU's kernels.
    assert length_f1(expected, actual, 0.5) > 0.98
    assert actual.confidence.mean() == pytest.approx(expected.confidence.mean(), abs=0.005)


def test_format_1_model_directory_with_onnx_gives_recorded_roads():
    source = find_model(FIXTURES / "model")
    assert isinstance(source.load_backend("cpu", 1), OnnxBackend)
    assert_expected_roads(source, "onnx")


def test_format_1_model_directory_without_onnx_gives_recorded_roads(tmp_path):
    shutil.copytree(FIXTURES / "model", tmp_path / "model", ignore=shutil.ignore_patterns("onnx*"))
    assert_expected_roads(tmp_path / "model", "torch")


def test_format_1_model_saved_in_current_format_gives_recorded_roads(tmp_path):
    source = find_model(FIXTURES / "model")
    save_model(source.load_model(), tmp_path, read_onnx_models(FIXTURES / "model", source.settings, source.digest))
    assert json.loads((tmp_path / "model.json").read_text())["format_version"] == migration.FORMAT_VERSION
    torch.testing.assert_close(find_model(tmp_path).load_model().state_dict(), source.load_model().state_dict())
    assert_expected_roads(tmp_path, "onnx")


def test_format_2_model_directory_gives_recorded_roads(tmp_path, monkeypatch):
    source = find_model(FIXTURES / "model")
    onnx_models = read_onnx_models(FIXTURES / "model", source.settings, source.digest)
    with monkeypatch.context() as patch:  # Format 2 differs only in its number, unless a later key is set.
        for module in ("serialization", "onnx_bundle"):
            patch.setattr(f"visadj_plugin.model.io.{module}.FORMAT_VERSION", 2)
        save_model(source.load_model(), tmp_path, onnx_models)
    assert json.loads((tmp_path / "model.json").read_text())["format_version"] == 2
    assert isinstance(find_model(tmp_path).load_backend("cpu", 1), OnnxBackend)
    torch.testing.assert_close(find_model(tmp_path).load_model().state_dict(), source.load_model().state_dict())
    assert_expected_roads(tmp_path, "onnx")


def assert_patched_checkpoint_roads():
    with pytest.MonkeyPatch.context() as monkeypatch:
        shrink_sam(monkeypatch)
        assert_expected_roads(find_model(FIXTURES / "patched.ckpt", FIXTURES / "patched.yaml"), "patched")


def test_format_1_patched_checkpoint_gives_recorded_roads(monkeypatch):
    # Its maps have tied peaks, so the nodes depend on rounding. A new process selects the recording's AVX2 kernels.
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "avx2")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        executor.submit(assert_patched_checkpoint_roads).result()


def test_format_1_patched_checkpoint_in_int8_gives_nearly_the_same_confidence(monkeypatch):
    shrink_sam(monkeypatch)
    model = find_model(FIXTURES / "patched.ckpt", FIXTURES / "patched.yaml")
    exact, quantized = (extract_roads(FIXTURES / "image.png", model=model, int8=int8).graph for int8 in (False, True))
    assert not np.array_equal(exact.confidence, quantized.confidence)
    assert quantized.confidence.mean() == pytest.approx(exact.confidence.mean(), abs=0.005)


def test_migrate_training_checkpoint_keeps_parameter_order_of_optimizer_state():
    checkpoint = read_checkpoint(FIXTURES / "training.ckpt")
    migration.migrate_training_checkpoint(checkpoint)
    model = RoadModel(ModelSettings.model_validate(checkpoint["visadj"]["recipe"]["model"]))
    assert list(checkpoint["state_dict"]) == list(model.state_dict(prefix="model."))
    moment_shapes = [state["exp_avg"].shape for state in checkpoint["optimizer_states"][0]["state"].values()]
    assert sorted(moment_shapes) == sorted(parameter.shape for parameter in model.head.parameters())


def test_migrate_state_dict_maps_format_1_head_to_current_keys_and_shapes():
    stored = json.loads((FIXTURES / "head_shapes.json").read_text())
    head = VisAdjHead(HeadSettings.model_validate(stored["head"]), 256, 16, 256)
    shapes = {key: list(tensor.shape) for key, tensor in head.state_dict().items()}
    assert shapes == migration.migrate_state_dict(stored["shapes"], 1)


@pytest.mark.parametrize(("version", "expected"), [(1, "learned"), (2, "traced")])
def test_migrate_settings_disables_tracing_for_format_1_toponet(version, expected):
    settings = {"task": "adjacency", "head": {"kind": "toponet", "path": "traced"}}
    migration.migrate_settings(settings, version)
    assert ModelSettings.model_validate(settings).head.path == expected


@pytest.mark.parametrize("version", [None, "1", 0, 1.5, migration.FORMAT_VERSION + 1])
def test_check_format_version_rejects_invalid_and_later_versions(version):
    with pytest.raises(InputError, match=r"format.version"):
        migration.check_format_version({"format_version": version}, "model.json")
