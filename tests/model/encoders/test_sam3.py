from functools import partial

import pytest
import torch
from safetensors.torch import save_file
from transformers import Sam3VisionConfig, Sam3VisionModel, Sam3ViTConfig

from visadj_plugin.model.encoders import sam3
from visadj_plugin.model.network import RoadModel
from visadj_plugin.model.settings import ModelSettings

TINY_VIT = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TINY_VIT |= {"global_attn_indexes": [1], "window_size": 2, "pretrain_image_size": 42}


@pytest.mark.parametrize("prefix", ["detector_model.vision_encoder.", "vision_encoder."])
def test_sam3_encoder_loads_published_keys_matches_transformers_and_trains_only_lora(tmp_path, monkeypatch, prefix):
    monkeypatch.setattr(sam3, "Sam3ViTConfig", partial(Sam3ViTConfig, **TINY_VIT))
    monkeypatch.setattr(sam3, "Sam3VisionConfig", partial(Sam3VisionConfig, fpn_hidden_size=8))
    config = Sam3VisionConfig(backbone_config=Sam3ViTConfig(image_size=56, **TINY_VIT), fpn_hidden_size=8)
    reference = Sam3VisionModel(config).eval()
    weights = {prefix + key: value for key, value in reference.state_dict().items()}
    save_file(weights | {"tracker_neck.weight": torch.zeros(1)}, path := tmp_path / "model.safetensors")
    encoder = {"name": "sam3", "lora_rank": 2, "either_band_order": False}
    model = RoadModel(ModelSettings(window=64, encoder=encoder), str(path)).eval()

    image, levels = torch.rand(1, 64, 64, 3) * 255, []
    model.encoder.register_forward_hook(lambda module, inputs, outputs: levels.extend(outputs))
    logits, _ = model(image)
    resized = torch.nn.functional.interpolate(image.movedim(3, 1) / 127.5 - 1, 56, mode="bilinear")
    torch.testing.assert_close(levels, list(reference(resized).fpn_hidden_states[:3]), atol=1e-6, rtol=1e-3)
    assert logits.shape == (1, 2, 64, 64)

    logits.sum().backward()
    trained_keys = [key for key, parameter in model.encoder.named_parameters() if parameter.grad is not None]
    assert len(trained_keys) == 8
    assert all("lora_" in key for key in trained_keys)
