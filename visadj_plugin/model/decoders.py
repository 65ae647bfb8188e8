"""Decoders from encoder features to the node and road probability maps."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from visadj_plugin.model.attributes import ATTRIBUTE_COUNT
from visadj_plugin.model.settings import DecoderSettings

_STRIDES = (4, 8, 16)
_ATTRIBUTE_WIDTH = 32


def _build_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (kernel_size // 2)
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=padding, dilation=dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def _upsample_2x(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0, mode="bilinear")


class CoordConv(nn.Module):
    """A convolution with two extra input channels: the normalized x and y coordinates in the window."""

    def __init__(self, channels: int):
        super().__init__()
        self.conv = _build_conv_block(channels + 2, channels)

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` [B, C, h, w] to [B, C, h, w]."""
        ones = torch.ones_like(features[:, :1], dtype=torch.float32)
        coordinates = [(ones.cumsum(axis) * 2 - 1) / features.shape[axis] - 1 for axis in (3, 2)]
        return self.conv(torch.cat([features, *coordinates], dim=1))


class PyramidDecoder(nn.Module):
    """A feature pyramid over strides 16, 8 and 4, with a lateral connection at each stride that the encoder has."""

    def __init__(self, settings: DecoderSettings, strides: tuple[int, ...], widths: tuple[int, ...]):
        super().__init__()
        fine, middle, coarse = settings.widths
        channels_by_stride = dict(zip((*_STRIDES, 32), (fine, middle, coarse, coarse), strict=True))
        self.strides, self.feature_stride = strides, settings.feature_stride
        self.feature_width = channels_by_stride[self.feature_stride]
        self.lateral = nn.ModuleList(
            _build_conv_block(width, channels_by_stride[stride], 1)
            for stride, width in zip(strides, widths, strict=True)
        )
        # Dilation extends the receptive field across occlusions by trees and shadows.
        self.context = nn.ModuleList(_build_conv_block(coarse, coarse, 3, dilation) for dilation in (1, 2, 3))
        self.input_proj = nn.ModuleList([_build_conv_block(coarse, middle, 1), _build_conv_block(middle, fine, 1)])
        middle_blocks = nn.Sequential(_build_conv_block(middle, middle), _build_conv_block(middle, middle))
        self.fuse = nn.ModuleList([middle_blocks, _build_conv_block(fine, fine)])
        self.coords = CoordConv(fine) if settings.coord_conv else nn.Identity()
        biases = torch.tensor([-5.0, -2.5, 1.0][: 2 + settings.ink])
        self.maps = nn.Conv2d(fine, len(biases) * 4, 3, padding=1)
        with torch.no_grad():
            # ICNR initialization: equal weights for the four pixels of a cell avoid checkerboard artifacts.
            self.maps.weight.copy_(self.maps.weight[::4].repeat_interleave(4, dim=0))
            self.maps.bias = nn.Parameter(biases.repeat_interleave(4))
        self.attributes = None
        if settings.attributes:
            hidden_layer = _build_conv_block(self.feature_width, _ATTRIBUTE_WIDTH)
            self.attributes = nn.Sequential(hidden_layer, nn.Conv2d(_ATTRIBUTE_WIDTH, ATTRIBUTE_COUNT, 1))
            self.feature_width += ATTRIBUTE_COUNT

    def forward(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the logits [B, 2, H, W] (nodes, roads) and the graph head's features [B, C, h, w].

        With `settings.ink`, a third channel is the gain of the foreground intensity on the road logit. With
        `settings.attributes`, the last feature channels are the logits that `model.attributes` describes.
        """
        lateral = {stride: conv(level) for stride, conv, level in zip(self.strides, self.lateral, levels, strict=True)}
        x = lateral[16] + _upsample_2x(lateral[32]) if 32 in lateral else lateral[16]
        for conv in self.context:
            x = x + conv(x)
        pyramid = {16: x}
        for stride, input_proj, fuse in zip((8, 4), self.input_proj, self.fuse, strict=True):
            x = _upsample_2x(input_proj(x))
            x = pyramid[stride] = fuse(x + lateral[stride] if stride in lateral else x)
        features = pyramid[self.feature_stride]
        if self.attributes is not None:
            features = torch.cat([features, self.attributes(features)], dim=1)
        # `maps` runs last, because quantization keeps the last convolution in float32.
        return _upsample_2x(functional.pixel_shuffle(self.maps(self.coords(x)), 2)), features


class SamRoadDecoder(nn.Module):
    """SAM-Road's decoder: four transposed convolutions on the stride-16 level."""

    feature_stride = 16

    def __init__(self, strides: tuple[int, ...], widths: tuple[int, ...]):
        from segment_anything.modeling.common import LayerNorm2d

        super().__init__()
        self.level_index = strides.index(16)
        self.feature_width = widths[self.level_index]
        layers: list[nn.Module] = []
        for in_channels, out_channels in ((self.feature_width, 128), (128, 64), (64, 32), (32, 2)):
            layers += [nn.ConvTranspose2d(in_channels, out_channels, 2, stride=2), nn.GELU()]
        self.layers = nn.Sequential(layers[0], LayerNorm2d(128), *layers[1:-1])

    def forward(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the logits [B, 2, H, W] and the unchanged stride-16 level, which the graph head reads."""
        return self.layers(levels[self.level_index]), levels[self.level_index]
