"""DINOv2 vision transformers, from timm."""

import timm
import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn
from torch.nn import functional

from visadj_plugin.model.encoders.base import Encoder

_SIZES = {"dinov2-s": ("small", 384), "dinov2-b": ("base", 768)}
_PATCH_SIZE = 14
_TOKEN_STRIDE = 8  # in window pixels; the image is upsampled by 14 / 8, so that a token is narrower than a street
_OUTPUT_BLOCKS = (3, 7, 11)
_STEM_WIDTH = 64


def _build_stem_layer(input_width: int, output_width: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(input_width, output_width, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_width), nn.ReLU(inplace=True))


class Dinov2Encoder(Encoder):
    """Tokens at stride 8, beside a convolutional stem at stride 4. It accepts only the window size it was built for."""

    strides = (4, 8, 16)
    lora_targets = r".*attn\.qkv"

    def __init__(self, name: str, window: int):
        super().__init__()
        size, width = _SIZES[name]
        architecture = f"vit_{size}_patch14_dinov2"
        self.pretrained = f"timm/{architecture}.lvd142m"
        self.widths = (_STEM_WIDTH, len(_OUTPUT_BLOCKS) * width, width)
        self.token_count = window // _TOKEN_STRIDE
        self.backbone = timm.create_model(architecture, img_size=self.token_count * _PATCH_SIZE, drop_path_rate=0.1)
        self.stem = nn.Sequential(
            _build_stem_layer(3, _STEM_WIDTH // 2, 2),
            _build_stem_layer(_STEM_WIDTH // 2, _STEM_WIDTH, 2),
            _build_stem_layer(_STEM_WIDTH, _STEM_WIDTH, 1),
        )

    def convert_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return timm's or Meta's weights, with the position embedding resampled to this window."""
        if "pos_embed" not in weights:
            return weights
        return weights | {"pos_embed": resample_abs_pos_embed(weights["pos_embed"], [self.token_count] * 2)}

    def forward(self, image: Tensor) -> list[Tensor]:
        """Return the feature maps of a normalized image [B, 3, H, W]."""
        upsampled = functional.interpolate(image, self.token_count * _PATCH_SIZE, mode="bilinear")
        levels = self.backbone.forward_intermediates(  # type: ignore[operator]
            upsampled, indices=_OUTPUT_BLOCKS, norm=True, intermediates_only=True
        )
        return [self.stem(image), torch.cat(levels, dim=1), functional.avg_pool2d(levels[-1], 2)]
