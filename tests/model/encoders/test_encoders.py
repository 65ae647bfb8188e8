import pytest
import torch

from tests.tiny_sam import shrink_sam
from visadj_plugin.errors import InputError
from visadj_plugin.model.encoders import build_encoder
from visadj_plugin.model.network import RoadModel
from visadj_plugin.model.registry import ENCODERS
from visadj_plugin.model.settings import DecoderSettings, EncoderSettings, ModelSettings


@pytest.mark.parametrize("name", ENCODERS)
def test_registered_encoder_gives_maps_of_input_size(name):
    decoder = "sam-road" if name in ("resnet18", "sam-vit-l", "sam2-hiera-s") else "pyramid"
    settings = ModelSettings(encoder=EncoderSettings(name=name), decoder=DecoderSettings(kind=decoder))
    # Hiera's constructor reads tensor values, so it cannot run on the meta device.
    with torch.device("cpu" if "hiera" in name else "meta"):
        model = RoadModel(settings).to("meta").eval()
    logits, features = model(torch.zeros(2, 256, 256, 3, device="meta"))
    grid_size = 256 // model.decoder.feature_stride
    assert logits.shape == (2, 2, 256, 256)
    assert features.shape == (2, model.decoder.feature_width, grid_size, grid_size)


@pytest.mark.parametrize("name", ["mobilenet", "sam2-hiera-t", "sam-vit-b"])
def test_build_encoder_with_lora_loads_weights_and_trains_only_adapters(tmp_path, monkeypatch, name):
    shrink_sam(monkeypatch)
    base_encoder = build_encoder(EncoderSettings(name=name), 64).eval()
    torch.save(base_encoder.backbone.state_dict(), tmp_path / "weights.pth")
    lora_encoder = build_encoder(EncoderSettings(name=name, lora_rank=4), 64, str(tmp_path / "weights.pth")).eval()
    image = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(levels := lora_encoder(image), base_encoder(image), atol=1e-4, rtol=1e-4)
    levels[-1].square().mean().backward()
    trained_keys = [
        key for key, weight in lora_encoder.named_parameters() if weight.grad is not None and weight.grad.any()
    ]
    assert trained_keys
    assert all("lora" in key for key in trained_keys)


def test_build_encoder_rejects_weights_of_other_encoder(tmp_path):
    torch.save(build_encoder(EncoderSettings(name="mobilenet"), 64).backbone.state_dict(), tmp_path / "other.pth")
    with pytest.raises(InputError, match="does not contain weights for the encoder resnet18"):
        build_encoder(EncoderSettings(name="resnet18"), 64, str(tmp_path / "other.pth"))


def test_slim_encoder_prunes_the_inner_channels_that_do_not_affect_the_output(tmp_path):
    torch.manual_seed(0)
    unpruned = build_encoder(EncoderSettings(name="resnet18-lite"), 64).eval()
    for name, weight in unpruned.backbone.state_dict().items():
        if ".bn" in name and weight.is_floating_point():
            weight.uniform_(0.5, 1.5)
        if name.endswith("conv2.weight"):
            weight[:, torch.randperm(len(weight))[: len(weight) // 4]] = 0
    torch.save(unpruned.backbone.state_dict(), tmp_path / "weights.pth")
    pruned = build_encoder(EncoderSettings(name="resnet18-slim"), 64, str(tmp_path / "weights.pth")).eval()
    assert pruned.backbone.layer3[1].conv1.out_channels == 192
    image = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(pruned(image), unpruned(image), atol=1e-3, rtol=1e-3)
