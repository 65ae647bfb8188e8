import numpy as np
import pytest
import torch

from tests.tiny_sam import shrink_sam
from visadj_plugin import find_model
from visadj_plugin.model.backends.onnx_backend import OnnxBackend
from visadj_plugin.model.backends.onnx_export import export_onnx_models
from visadj_plugin.model.backends.torch_backend import TorchBackend
from visadj_plugin.model.io.serialization import save_model
from visadj_plugin.model.network import RoadModel
from visadj_plugin.model.settings import ModelSettings

TINY_HEAD = {"width": 16, "edge_width": 16, "path_width": 8, "heads": 2, "layers": 1, "topology_tokens": 2}


def export_backends(directory, image, encoder, decoder=(), head=()):
    torch.manual_seed(0)
    decoder = {"widths": (16, 16, 16), **dict(decoder)}
    model = RoadModel(ModelSettings(window=128, encoder=encoder, decoder=decoder, head=TINY_HEAD | dict(head)))
    save_model(model, directory, export_onnx_models(model, [image]))
    onnx_backend = find_model(directory).load_backend("cpu", 1)
    assert isinstance(onnx_backend, OnnxBackend)
    return onnx_backend, TorchBackend(model)


def assert_equal_edges(onnx_backend, torch_backend, features, maps, points):
    (actual,) = onnx_backend.predict_edges(features.contiguous().numpy(), maps.contiguous().numpy(), [points])
    (expected,) = torch_backend.predict_edges(features, maps, [points])
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-3)


@pytest.mark.parametrize("kind", ["visadj", "toponet"])
def test_exported_model_matches_torch_at_other_image_sizes_and_node_counts(tmp_path, kind):
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(1, 128, 512, 3), dtype=np.uint8)
    onnx_backend, torch_backend = export_backends(tmp_path, images[0], {"name": "narrow"}, head={"kind": kind})
    maps, features = torch_backend.predict_maps(images)
    assert np.abs(onnx_backend.predict_maps(images)[0] - maps.numpy()).max() < 0.02
    for count in (0, 1, 2, 300):
        points = rng.uniform(0, (512, 128) if count > 2 else 30, (count, 2))
        assert_equal_edges(onnx_backend, torch_backend, features, maps, points)


def test_exported_transformer_with_paper_settings_is_int8_and_matches_torch(tmp_path, monkeypatch):
    shrink_sam(monkeypatch)
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(2, 128, 128, 3), dtype=np.uint8)
    encoder, head = {"name": "sam-vit-b", "lora_rank": 2}, {"sampler": "asns-paper", "geometry": "paper"}
    onnx_backend, torch_backend = export_backends(tmp_path, images[0], encoder, {"coord_conv": True}, head)
    assert b"MatMulInteger" in (tmp_path / "onnx.safetensors").read_bytes()
    actual_maps, actual_features = onnx_backend.predict_maps(images[1:])
    maps, features = torch_backend.predict_maps(images[1:])
    assert np.abs(actual_features - features.numpy()).mean() < 0.05 * features.std()
    assert np.abs(actual_maps - maps.numpy()).max() < 0.02
    assert_equal_edges(onnx_backend, torch_backend, features, maps, rng.uniform(0, 128, (40, 2)))
