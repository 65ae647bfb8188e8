"""The complete model: an encoder, a decoder and a graph head."""

from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from visadj_plugin.model.decoders import PyramidDecoder, SamRoadDecoder
from visadj_plugin.model.encoders import build_encoder
from visadj_plugin.model.heads.base import GraphHead
from visadj_plugin.model.registry import get_head_entry
from visadj_plugin.model.settings import ModelSettings

_IMAGENET_MEAN, _IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_FOREGROUND_GAIN = 4.0  # scales the decoder's third channel, which is near 1, to the range of a logit


def build_head(settings: ModelSettings, feature_width: int, stride: int) -> GraphHead | None:
    """Return the head for features of `feature_width` channels at `stride`, or None if it has no parameters."""
    if (constructor := get_head_entry(settings.head.kind).constructor) is None:
        return None
    return resolve_name(constructor)(settings.head, feature_width, stride, settings.window)


class RoadModel(nn.Module):
    """A segmentation network (`forward`) and a graph head (`head`, which is None for the kind "skeleton")."""

    def __init__(self, settings: ModelSettings, encoder_weights: str | None = None):
        super().__init__()
        self.settings = settings
        self.encoder = build_encoder(settings.encoder, settings.window, encoder_weights)
        levels = (self.encoder.strides, self.encoder.widths)
        is_pyramid = settings.decoder.kind == "pyramid"
        self.decoder = PyramidDecoder(settings.decoder, *levels) if is_pyramid else SamRoadDecoder(*levels)
        self.head = build_head(settings, self.decoder.feature_width, self.decoder.feature_stride)

    def encode_image(self, image: Tensor) -> list[Tensor]:
        """Return the encoder's levels for RGB `image` [B, H, W, 3] in [0, 255]."""
        # Per band, because arithmetic over a last axis of size 3 does not vectorize.
        red, green, blue = image.permute(0, 3, 1, 2).float().unbind(dim=1)
        if self.settings.encoder.either_band_order:
            red, blue = torch.maximum(red, blue), torch.minimum(red, blue)
        statistics = zip((red, green, blue), _IMAGENET_MEAN, _IMAGENET_STD, strict=True)
        bands = [(band - mean) / std for band, mean, std in statistics]
        return self.encoder(torch.stack(bands, dim=1).contiguous(memory_format=torch.channels_last))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Map RGB `image` [B, H, W, 3] in [0, 255] to logits [B, 2, H, W] (nodes, roads) and features [B, C, h, w].

        With `decoder.ink`, a third channel is the logit of the foreground intensity.
        """
        logits, features = self.decoder(self.encode_image(image))
        if self.settings.decoder.ink:
            red, green, blue = image.permute(0, 3, 1, 2).float().unbind(dim=1)
            foreground = 1 - torch.minimum(torch.minimum(red, green), blue) / 255
            nodes, roads, gain = logits.float().unbind(dim=1)
            logits = torch.stack([nodes, roads + _FOREGROUND_GAIN * gain * foreground, foreground.logit(1e-3)], dim=1)
        return logits, features

    def predict_maps(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Like `forward`, but return float32 probabilities instead of logits."""
        logits, features = self(image)
        return logits.float().sigmoid(), features.float()
