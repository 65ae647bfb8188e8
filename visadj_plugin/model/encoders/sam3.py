"""SAM3's image encoder, from transformers."""

from torch import Tensor
from torch.nn import functional
from transformers import Sam3VisionConfig, Sam3VisionModel, Sam3ViTConfig

from visadj_plugin.model.encoders.base import Encoder
from visadj_plugin.model.io.migration import rename_state_dict_keys

_PATCH_SIZE = 14
# (value - ImageNet mean) / std, which the model passes in, to SAM3's (value - 0.5) / 0.5.
_INPUT_SCALE, _INPUT_SHIFT = (0.458, 0.448, 0.450), (-0.030, -0.088, -0.188)


class Sam3Encoder(Encoder):
    """SAM3's ViT and the three finest levels of its neck.

    The image is resized by 14 / 16, so that each 14 px patch covers 16 px and the strides are powers of two.
    """

    strides = (4, 8, 16)
    pretrained = "facebook/sam3"
    lora_targets = r".*attention\.[qv]_proj"

    def __init__(self, name: str, window_size: int):
        super().__init__()
        # The rotary embedding of the global attention layers is tied to `image_size`.
        vit_config = Sam3ViTConfig(image_size=window_size // 16 * _PATCH_SIZE)
        config = Sam3VisionConfig(backbone_config=vit_config, scale_factors=[4.0, 2.0, 1.0])
        self.widths = (config.fpn_hidden_size,) * len(self.strides)
        self.backbone = Sam3VisionModel(config)

    def convert_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Accept the keys of transformers' Sam3VideoModel (as published), Sam3Model or Sam3VisionModel."""
        return rename_state_dict_keys(weights, [(r"^(detector_model\.)?vision_encoder\.", "")])

    def forward(self, image: Tensor) -> list[Tensor]:
        scale, shift = image.new_tensor([_INPUT_SCALE, _INPUT_SHIFT])[..., None, None]
        size = [side // 16 * _PATCH_SIZE for side in image.shape[2:]]
        image = functional.interpolate(image * scale + shift, size, mode="bilinear")
        return list(self.backbone(image).fpn_hidden_states)
