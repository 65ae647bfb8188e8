"""Resampling and augmentation of a batch, in PyTorch on any device. Every function can be compiled."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from visadj_plugin.geo.raster.stretch import NODATA_GRAY
from visadj_plugin.training.data.targets import JUNCTION, ROAD_CLASS, VALID
from visadj_plugin.training.recipe import Augmentation

_MID_GRAY = 0.4


class Batch(NamedTuple):
    """`image` [B, H, W, 3] from 0 to 255, junction and road `targets` [B, 2, H, W], and `valid_mask` [B, H, W].

    `attributes` [B, 2, H, W] are the ROAD_CLASS and BRIDGE codes. `artifact_mask` [B, H, W] marks removed roads.
    """

    image: Tensor
    targets: Tensor
    valid_mask: Tensor
    attributes: Tensor
    artifact_mask: Tensor


def augment_blocks(
    blocks: Tensor, matrices: Tensor, water: Tensor, size: int, settings: Augmentation, fill_probability: float
) -> Batch:
    """Return crops of `size` pixels from uint8 `blocks` [B, S, S, C], by `matrices` [B, 2, 2], and augment them.

    With `fill_probability`, the nodata of a crop is filled with the previous crop, so that less computation is wasted.
    """
    grid = _build_sampling_grid(matrices, size, blocks.shape[1])
    channels = blocks.permute(0, 3, 1, 2)
    planes = functional.grid_sample(channels[:, :ROAD_CLASS].float(), grid, "bicubic", align_corners=False) / 255
    attributes = functional.grid_sample(channels[:, ROAD_CLASS:].float(), grid, "nearest", align_corners=False)
    # Nodata is zero in every channel, so this division removes its contribution to the pixels next to it.
    coverage = planes[:, VALID:JUNCTION]
    planes = (planes / coverage.clamp(min=0.5)).clamp(0, 1)
    valid_mask = coverage > 0.5
    if fill_probability:
        is_filled = ~valid_mask & (_sample_uniform(planes) < fill_probability)
        planes, attributes, valid_mask = (
            torch.where(is_filled, tensor.roll(1, 0), tensor) for tensor in (planes, attributes, valid_mask)
        )
    image, targets = planes[:, :VALID], planes[:, JUNCTION:]

    image = _occlude_roads(image, settings.occlusion)
    image = _cast_shadows(image, settings.shadows)
    image, artifact_mask = _add_artifacts(image, water, settings.artefacts)
    if settings.colour:
        image = _jitter_sharpness(_jitter_color(image, settings.colour), settings.colour)
    image = torch.where(valid_mask, 255 * image.clamp(0, 1), NODATA_GRAY)
    return Batch(
        image.permute(0, 2, 3, 1),
        targets * ~artifact_mask,
        valid_mask[:, 0],
        attributes * ~artifact_mask,
        artifact_mask[:, 0],
    )


def _build_sampling_grid(matrices: Tensor, size: int, block_size: int) -> Tensor:
    offsets = (torch.arange(size, device=matrices.device) + 0.5 - size / 2) * 2 / block_size
    x_axis, y_axis = matrices[:, None, None].unbind(-1)
    return x_axis * offsets[:, None] + y_axis * offsets[:, None, None]


def _sample_uniform(image: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    """Return one value for each image, [B, 1, 1, 1]."""
    return low + (high - low) * torch.rand(len(image), 1, 1, 1, device=image.device)


def _sample_normal(image: Tensor, sigma: float, channel_count: int = 1) -> Tensor:
    return sigma * torch.randn(len(image), channel_count, 1, 1, device=image.device)


def _sample_noise_field(image: Tensor, cell_size: int) -> Tensor:
    """Return smooth noise [B, 1, H, W] with a correlation length of `cell_size` pixels."""
    cell_count = image.shape[2] // cell_size + 2
    noise = torch.randn(len(image), 1, cell_count, cell_count, device=image.device)
    return functional.interpolate(noise, image.shape[2], mode="bilinear")


def _sample_line_distance(image: Tensor, low: float, high: float) -> Tensor:
    """Return the signed distance [B, 1, H, W] in pixels to a line that is `low` to `high` sides from the center."""
    size = image.shape[2]
    angle = 4 * _sample_uniform(image)
    angle = torch.where(_sample_uniform(image) < 0.5, angle, angle.floor()) * math.pi / 2
    offsets = torch.arange(size, device=image.device) - size / 2
    return offsets * angle.cos() + offsets[:, None] * angle.sin() - size * _sample_uniform(image, low, high)


def _occlude_roads(image: Tensor, probability: float) -> Tensor:
    """Cover the image with patches, as trees do, or with a strip, as a railway bridge does. The targets remain."""
    patches = 6 * (_sample_noise_field(image, 10) - 1.15)
    strip = _sample_uniform(image, 3, 16) - _sample_line_distance(image, -0.3, 0.3).abs()
    opacity = torch.where(_sample_uniform(image) < 0.7, patches, strip).clamp(0, 1)
    return torch.lerp(image, image.roll((41, 29), (2, 3)), opacity * (_sample_uniform(image) < probability))


def _cast_shadows(image: Tensor, probability: float) -> Tensor:
    opacity = (10 * (_sample_noise_field(image, 24) + 0.4 * _sample_noise_field(image, 7) - 0.6)).clamp(0, 1)
    return image * (1 - opacity * _sample_uniform(image, 0.35, 0.75) * (_sample_uniform(image) < probability))


def _add_artifacts(image: Tensor, water: Tensor, probability: float) -> tuple[Tensor, Tensor]:
    """Add a color seam, a collar or water beyond a straight line. Also return the mask of the covered pixels."""
    has_artifact = _sample_uniform(image) < probability
    kind = _sample_uniform(image)
    is_seam, is_water = kind < 0.35, kind > 0.6
    is_beyond = (_sample_line_distance(image, -0.1, 0.45) > 0) | (kind > 0.85)
    texture = water[torch.randint(len(water), (len(image),), device=image.device)] / 255
    water_image = torch.lerp(texture[:, :3], image * _sample_uniform(image, 1, 2.5), texture[:, 3:])
    collar_color = (3 * _sample_uniform(image)).floor() / 2
    seam_image = image * (_sample_normal(image, 0.3) + _sample_normal(image, 0.1, 3)).exp()
    artifact = torch.where(is_seam, seam_image, torch.where(is_water, water_image, collar_color))
    mask = has_artifact & is_beyond
    return torch.where(mask, artifact.clamp(0, 1), image), mask & ~is_seam


def _jitter_color(image: Tensor, strength: float) -> Tensor:
    has_color = _sample_uniform(image) > 0.07 * strength

    def sample_per_band(common_sigma: float, band_sigma: float) -> Tensor:
        return strength * (_sample_normal(image, common_sigma) + _sample_normal(image, band_sigma, 3) * has_color)

    gray = image.mean(1, keepdim=True)
    chroma = image - gray
    chroma = chroma + _sample_normal(image, 0.25 * strength) * (chroma.roll(1, 1) - chroma.roll(-1, 1))
    image = (gray + chroma * _sample_normal(image, 0.35 * strength).exp() * has_color).clamp(1e-4, 1)
    image = image ** sample_per_band(0.25, 0.06).exp()
    image = (image - _MID_GRAY) * sample_per_band(0.2, 0.05).exp() + _MID_GRAY + sample_per_band(0.05, 0.02)
    haze = _sample_noise_field(image, 192) * _sample_uniform(image, 0, 0.08 * strength)
    return image + haze * (_sample_uniform(image) < 0.3)


def _jitter_sharpness(image: Tensor, strength: float) -> Tensor:
    blurred = _blur_image(image)
    kind = _sample_uniform(image)
    blur_weight = _sample_uniform(image, 0.3, 1) * (kind < 0.25 * strength)
    sharpen_weight = _sample_uniform(image, 0, 1.5) * (kind > 1 - 0.25 * strength)
    image = torch.lerp(image, blurred, blur_weight - sharpen_weight)
    image = torch.where(kind < 0.08 * strength, _blur_image(_blur_image(blurred)), image)
    noise_sigma = _sample_uniform(image, 0, 0.035 * strength) * (_sample_uniform(image) < 0.25)
    return image + noise_sigma * torch.randn_like(image[:, :1])


def _blur_image(image: Tensor) -> Tensor:
    padded = functional.pad(image, (1, 1, 1, 1), "replicate")
    rows = padded[..., :-2, :] + 2 * padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16
