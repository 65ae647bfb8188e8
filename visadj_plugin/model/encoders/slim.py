"""A ResNet with pruned channels inside its residual blocks."""

from timm.models.resnet import BasicBlock
from torch import Tensor, nn

from visadj_plugin.model.encoders.small import SmallEncoder

_INNER_WIDTH_FRACTION = 0.75
_INNER_OUTPUT_KEYS = ("conv1.weight", "bn1.weight", "bn1.bias", "bn1.running_mean", "bn1.running_var")


class SlimEncoder(SmallEncoder):
    """`resnet18-lite` with fewer channels between the two convolutions of each block. It loads unpruned weights."""

    def __init__(self, name: str, window_size: int):
        super().__init__("resnet18-lite", window_size)
        self.blocks = {key: module for key, module in self.backbone.named_modules() if isinstance(module, BasicBlock)}
        for block in self.blocks.values():
            width = block.conv2.out_channels
            inner_width = int(_INNER_WIDTH_FRACTION * width)
            block.conv1 = nn.Conv2d(block.conv1.in_channels, inner_width, 3, block.stride, 1, bias=False)
            block.bn1 = nn.BatchNorm2d(inner_width)
            block.conv2 = nn.Conv2d(inner_width, width, 3, 1, 1, bias=False)

    def convert_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return `weights` with the inner channels that contribute most to each block's output."""
        pruned = dict(weights)
        for name, block in self.blocks.items():
            output_weight = weights.get(f"{name}.conv2.weight")
            if output_weight is None or output_weight.shape[1] <= block.conv2.in_channels:
                continue
            importance = weights[f"{name}.bn1.weight"].abs() * output_weight.square().sum(dim=(0, 2, 3)).sqrt()
            channels = importance.topk(block.conv2.in_channels).indices.sort().values
            pruned |= {f"{name}.{key}": weights[f"{name}.{key}"][channels] for key in _INNER_OUTPUT_KEYS}
            pruned[f"{name}.conv2.weight"] = output_weight[:, channels]
        return pruned
