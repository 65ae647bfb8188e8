import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import visadj_plugin
from visadj_plugin.model.backends.torch_backend import TorchBackend
from visadj_plugin.model.io.serialization import MODEL_FILES, STARTER, save_model


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(STARTER, tmp_path / "model")


def update_settings(directory, **changes):
    (directory / "model.json").write_text(json.dumps(json.loads((directory / "model.json").read_text()) | changes))


def update_weights(directory, change):
    weights = load_file(directory / "model.safetensors")
    save_file(weights | {"decoder.maps.bias": change(weights["decoder.maps.bias"])}, directory / "model.safetensors")


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:200])


def test_starter_model_is_under_25_mb_and_has_visadj_head():
    assert sum(file.stat().st_size for file in STARTER.iterdir()) <= 25e6
    assert visadj_plugin.find_model().settings.head.kind == "visadj"


def test_starter_model_gives_equal_roads_in_both_backends(town, model_directory):
    (model_directory / "onnx.safetensors").unlink()
    actual, expected = (
        visadj_plugin.extract_roads(town / "town.tif", model=model) for model in (None, model_directory)
    )
    assert visadj_plugin.length_f1(expected, actual, 2) > 0.97
    assert (
        visadj_plugin.find_model(model_directory).get_fingerprint_fields()
        != visadj_plugin.find_model().get_fingerprint_fields()
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda directory: update_weights(directory, lambda bias: bias + 1),
        lambda directory: update_settings(directory, encoder={"name": "resnet18-lite", "either_band_order": False}),
    ],
    ids=["weights", "settings"],
)
def test_load_backend_with_stale_onnx_file_falls_back_to_torch(model_directory, change):
    change(model_directory)
    assert isinstance(visadj_plugin.find_model(model_directory).load_backend("cpu", 1), TorchBackend)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (shutil.rmtree, "no such file"),
        (lambda directory: (directory / "model.json").unlink(), "is not a model"),
        (lambda directory: truncate_file(directory / "model.json"), "is not JSON"),
        (lambda directory: truncate_file(directory / "onnx.safetensors"), "is truncated"),
        (lambda directory: update_settings(directory, format_version=99), "later release"),
        (lambda directory: update_settings(directory, windw=256), "unknown key 'windw'"),
        (lambda directory: (directory / "model.safetensors").unlink(), "cannot be read"),
        (lambda directory: truncate_file(directory / "model.safetensors"), "is truncated"),
        (lambda directory: update_weights(directory, lambda bias: bias * torch.nan), "NaN or infinite"),
        (lambda directory: update_weights(directory, lambda bias: bias[:1]), "does not match"),
    ],
)
def test_extract_with_invalid_model_exits_2_and_writes_nothing(visadj, town, model_directory, corrupt, message):
    corrupt(model_directory)
    result = visadj(
        "extract", town / "town.tif", "-o", model_directory.parent / "out" / "roads.gpkg", "--model", model_directory
    )
    assert result.exit_code == 2
    assert str(model_directory) in result.stderr
    assert message in result.stderr
    assert not list(model_directory.parent.glob("out/*"))


@pytest.mark.parametrize("name", MODEL_FILES)
def test_save_model_replaces_file_only_with_overwrite_and_never_an_input(tmp_path, name):
    model = visadj_plugin.find_model("starter-drawings").load_model()
    (path := tmp_path / name).write_bytes(b"user data")
    for options, message in (({}, "already exists"), ({"overwrite": True, "inputs": [path]}, "is an input")):
        with pytest.raises(visadj_plugin.InputError, match=message):
            save_model(model, tmp_path, **options)
        assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"user data"]
    save_model(model, tmp_path, overwrite=True)
    assert visadj_plugin.find_model(tmp_path).settings == model.settings
