"""SAM2's Hiera image encoders, from transformers."""

from torch import Tensor
from transformers import Sam2HieraDetConfig, Sam2HieraDetModel

from visadj_plugin.model.encoders.base import Encoder
from visadj_plugin.model.io.migration import rename_state_dict_keys

# Width and heads of the first stage, blocks in each stage, global blocks, position grid, name on Hugging Face.
_SIZES = {
    "sam2-hiera-t": (96, 1, [1, 2, 7, 2], [5, 7, 9], 7, "tiny"),
    "sam2-hiera-s": (96, 1, [1, 2, 11, 2], [7, 10, 13], 7, "small"),
    "sam2-hiera-b": (112, 2, [2, 3, 16, 3], [12, 16, 20], 14, "base-plus"),
    "sam2-hiera-l": (144, 2, [2, 6, 36, 4], [23, 33, 43], 7, "large"),
}
_KEY_RENAMES = (
    (r"^(vision_encoder\.backbone|image_encoder\.trunk)\.", ""),
    (r"^patch_embed\.proj\.", "patch_embed.projection."),
    (r"\.norm(\d)", r".layer_norm\1"),
    (r"mlp\.layers\.0", "mlp.proj_in"),
    (r"mlp\.layers\.1", "mlp.proj_out"),
)


class HieraEncoder(Encoder):
    """The four-stage Hiera trunk of SAM2."""

    strides = (4, 8, 16, 32)
    lora_targets = r".*attn\.qkv"

    def __init__(self, name: str, window_size: int):
        super().__init__()
        width, heads, blocks, global_blocks, grid, size = _SIZES[name]
        self.pretrained = f"facebook/sam2.1-hiera-{size}"
        self.widths = tuple(width << stage for stage in range(4))
        config = Sam2HieraDetConfig(
            hidden_size=width,
            num_attention_heads=heads,
            blocks_per_stage=blocks,
            embed_dim_per_stage=list(self.widths),
            num_attention_heads_per_stage=[heads << stage for stage in range(4)],
            window_size_per_stage=[8, 4, 16, 8] if size == "large" else [8, 4, 14, 7],
            global_attention_blocks=global_blocks,
            window_positional_embedding_background_size=[grid, grid],
        )
        self.backbone = Sam2HieraDetModel(config)

    def convert_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Accept Meta's or Hugging Face's keys."""
        return rename_state_dict_keys(weights, _KEY_RENAMES)

    def forward(self, image: Tensor) -> list[Tensor]:
        return [level.permute(0, 3, 1, 2) for level in self.backbone(image).intermediate_hidden_states]
