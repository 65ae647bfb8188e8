"""A small convolutional encoder for drawings, with no pretrained weights."""

from torch import Tensor, nn

from visadj_plugin.model.encoders.base import Encoder

_WHITE = 2.44  # after normalization; it is shifted to zero, so that zero padding equals the background


def _build_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, 1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(True),
    )


class _Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class NarrowEncoder(Encoder):
    """Three stages, each a strided convolution and a residual block."""

    strides = (4, 8, 16)
    widths = (32, 48, 64)
    pretrained = ""
    lora_targets = r".*\.0\.0"

    def __init__(self, name: str, window_size: int):
        super().__init__()
        fine, middle, coarse = self.widths
        self.backbone = nn.ModuleList(
            [
                nn.Sequential(_build_conv_block(3, fine, 6, 4), _Residual(_build_conv_block(fine, fine))),
                nn.Sequential(_build_conv_block(fine, middle, 3, 2), _Residual(_build_conv_block(middle, middle))),
                nn.Sequential(_build_conv_block(middle, coarse, 3, 2), _Residual(_build_conv_block(coarse, coarse))),
            ]
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        levels = [_WHITE - image]
        for stage in self.backbone.children():
            levels.append(stage(levels[-1]))
        return levels[1:]
