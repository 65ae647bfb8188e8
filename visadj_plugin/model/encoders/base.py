"""The encoder interface."""

from torch import Tensor, nn


class Encoder(nn.Module):
    """Maps a normalized image [B, 3, H, W] to a list of feature maps [B, width, H / stride, W / stride]."""

    strides: tuple[int, ...]  # ascending
    widths: tuple[int, ...]  # channels at each stride
    pretrained: str  # Hugging Face name of the default weights, or empty
    lora_targets: str  # regular expression for the layers that LoRA adapts
    backbone: nn.Module

    def convert_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return published `weights` with the keys of `backbone`. Extra keys are allowed."""
        return weights
