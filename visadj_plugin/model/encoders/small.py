"""Convolutional ImageNet encoders, small enough to train on a laptop."""

import timm
from torch import Tensor, nn

from visadj_plugin.model.encoders.base import Encoder

# The timm model name, and the number of its four levels that are used.
_MODELS = {
    "mobilenet": ("mobilenetv4_conv_small.e2400_r224_in1k", 4),
    "resnet18": ("resnet18.a1_in1k", 4),
    "resnet18-lite": ("resnet18.a1_in1k", 3),  # the last level has three quarters of the parameters
}


class SmallEncoder(Encoder):
    """A timm backbone without its classifier."""

    lora_targets = r".*(pw_exp\.conv|pw_proj\.conv|layer.*conv[12])"

    def __init__(self, name: str, window_size: int):
        super().__init__()
        timm_name, level_count = _MODELS[name]
        self.pretrained, self.strides = f"timm/{timm_name}", (4, 8, 16, 32)[:level_count]
        backbone = timm.create_model(timm_name, features_only=True, out_indices=range(1, level_count + 1))
        self.widths = tuple(backbone.feature_info.channels())  # type: ignore[operator, union-attr]
        if name == "mobilenet":
            # The last stage only widens 128 channels to 960 for the classifier.
            backbone.blocks[-1] = nn.Identity()  # type: ignore[operator, assignment]
            self.widths = (*self.widths[:3], 128)
        self.backbone = backbone

    def forward(self, image: Tensor) -> list[Tensor]:
        return list(self.backbone(image))
