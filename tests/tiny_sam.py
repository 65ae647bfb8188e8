"""SAM's encoder at a size that tests can afford."""

import torch
from safetensors.torch import save_file
from segment_anything.modeling import ImageEncoderViT, image_encoder

from visadj_plugin.model.encoders import vit

_SIZE = {"embed_dim": 16, "depth": 8, "num_heads": 1, "global_attn_indexes": (1, 3, 5, 7)}


def shrink_sam(monkeypatch):
    """ViT-B becomes tiny, in a checkout's code and in ours."""
    monkeypatch.setattr(image_encoder, "ImageEncoderViT", lambda **settings: ImageEncoderViT(**settings | _SIZE))
    monkeypatch.setitem(vit.SIZES, "sam-vit-b", (16, 8, 1, "base"))


def write_sam(path):
    torch.manual_seed(0)
    encoder = ImageEncoderViT(**_SIZE, use_rel_pos=True, window_size=14)
    save_file({f"vision_encoder.{key}": value for key, value in encoder.state_dict().items()}, path)
    return path
