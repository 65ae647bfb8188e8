"""SAM's ViT image encoders, from segment-anything."""

from functools import partial

import torch
from segment_anything.modeling import ImageEncoderViT
from segment_anything.modeling.image_encoder import Attention
from torch import Tensor, nn
from torch.nn import functional

from visadj_plugin.model.encoders.base import Encoder
from visadj_plugin.model.io.migration import rename_state_dict_keys

# Width, depth, heads, and the name on Hugging Face.
SIZES = {
    "sam-vit-b": (768, 12, 12, "base"),
    "sam-vit-l": (1024, 24, 16, "large"),
    "sam-vit-h": (1280, 32, 16, "huge"),
}
_KEY_RENAMES = (
    (r"^(vision|image)_encoder\.", ""),
    (r"^layers\.", "blocks."),
    (r"^patch_embed\.projection", "patch_embed.proj"),
    (r"^neck\.conv1", "neck.0"),
    (r"^neck\.layer_norm1", "neck.1"),
    (r"^neck\.conv2", "neck.2"),
    (r"^neck\.layer_norm2", "neck.3"),
    (r"\.layer_norm", ".norm"),
)


class VitEncoder(Encoder):
    """SAM's ViT. Its input size is fixed to `window_size`."""

    strides = (16,)
    widths = (256,)
    lora_targets = r".*attn\.qkv"

    def __init__(self, name: str, window_size: int):
        super().__init__()
        width, depth, heads, size = SIZES[name]
        self.pretrained = f"facebook/sam-vit-{size}"
        self.backbone = ImageEncoderViT(
            img_size=window_size,
            embed_dim=width,
            depth=depth,
            num_heads=heads,
            norm_layer=partial(nn.LayerNorm, eps=1e-6),
            use_rel_pos=True,
            window_size=14,
            global_attn_indexes=tuple(range(depth // 4 - 1, depth, depth // 4)),
        )

    def convert_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Accept Meta's or Hugging Face's keys, and resize the position embeddings from 1024 px."""
        expected, converted = self.backbone.state_dict(), {}
        for key, value in rename_vit_keys(weights).items():
            if key == "pos_embed":
                grid = functional.interpolate(value.permute(0, 3, 1, 2), expected[key].shape[1:3], mode="bilinear")
                value = grid.permute(0, 2, 3, 1)
            elif "rel_pos" in key and key in expected:
                value = functional.interpolate(value.T[None], len(expected[key]), mode="linear")[0].T
            converted[key] = value
        return converted

    def forward(self, image: Tensor) -> list[Tensor]:
        return [encode_image(self.backbone, image)]


def rename_vit_keys(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return Meta's or Hugging Face's `weights` with the encoder's keys as in `ImageEncoderViT`."""
    return rename_state_dict_keys(weights, _KEY_RENAMES)


def encode_image(vit: ImageEncoderViT, image: Tensor) -> Tensor:
    """Return `vit(image)` [B, 256, H / 16, W / 16], without computing on the padding of its attention windows."""
    # The reshape makes the size static, which saves the exporter minutes of symbolic shape inference.
    tokens = vit.patch_embed(image).reshape(image.shape[0], *vit.pos_embed.shape[1:]) + vit.pos_embed
    for block in vit.blocks:
        tokens = tokens + _apply_window_attention(block.attn, block.norm1(tokens), block.window_size or tokens.shape[1])
        tokens = tokens + block.mlp(block.norm2(tokens))
    return vit.neck(tokens.permute(0, 3, 1, 2))


def _apply_window_attention(attention: Attention, tokens: Tensor, window_size: int) -> Tensor:
    """Attend over `tokens` [B, n, n, C] in windows of `window_size`. The last in a row or column may be partial."""
    qkv, size = attention.qkv(tokens), tokens.shape[1]
    aligned_size = size // window_size * window_size
    spans = [slice(start, end) for start, end in ((0, aligned_size), (aligned_size, size)) if end > start]
    rows = [torch.cat([_attend_region(attention, qkv[:, y, x], window_size) for x in spans], dim=2) for y in spans]
    return attention.proj(torch.cat(rows, dim=1))


def _attend_region(attention: Attention, qkv: Tensor, window_size: int) -> Tensor:
    """Attend over a region `qkv` [B, H, W, 3C] whose windows all have the same number of unpadded tokens."""
    heads, (_, height, width, channels) = attention.num_heads, qkv.shape
    h, w, depth = min(height, window_size), min(width, window_size), channels // (3 * heads)
    split = qkv.reshape(-1, height // h, h, width // w, w, 3, heads, depth).permute(5, 0, 1, 3, 6, 2, 4, 7)
    query, key, value = split.reshape(3, -1, heads, h, w, depth).unbind(0)
    positions = torch.arange(window_size, device=qkv.device)
    offsets = positions[:, None] - positions + window_size - 1
    by_row = torch.einsum("bnyxc,ykc->bnyxk", query, attention.rel_pos_h[offsets[:h]])
    by_column = torch.einsum("bnyxc,xkc->bnyxk", query, attention.rel_pos_w[offsets[:w]])
    bias = (by_row[..., :h, None] + by_column[..., None, :w]).flatten(4)
    key, value = key.flatten(2, 3), value.flatten(2, 3)
    if h < window_size or w < window_size:
        # Every zero padding token has the projection's bias as key and value, so one token with their
        # summed softmax weight replaces them: the rows below the region, and the ends of its rows.
        padding_biases = [(by_row[..., h:], by_column), (by_row[..., :h], by_column[..., w:])]
        sums = [y.logsumexp(4) + x.logsumexp(4) for y, x in padding_biases if y.shape[4] and x.shape[4]]
        bias = torch.cat([bias, torch.stack(sums, dim=4).logsumexp(4, keepdim=True).to(bias.dtype)], dim=4)
        padding_qkv = attention.qkv.bias.to(key.dtype).reshape(3, 1, heads, 1, depth)
        key = torch.cat([key, padding_qkv[1].expand_as(key[:, :, :1])], dim=2)
        value = torch.cat([value, padding_qkv[2].expand_as(value[:, :, :1])], dim=2)
    attended = functional.scaled_dot_product_attention(query.flatten(2, 3), key, value, bias.flatten(2, 3))
    attended = attended.reshape(-1, height // h, width // w, heads, h, w, depth).permute(0, 1, 4, 2, 5, 3, 6)
    return attended.reshape(-1, height, width, heads * depth)
