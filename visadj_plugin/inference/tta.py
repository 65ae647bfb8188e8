"""Test-time augmentation (TTA): the mean of the maps over flipped, gamma-adjusted and rescaled copies of a window."""

from typing import NamedTuple

import cv2
import numpy as np

from visadj_plugin.model.arrays import Array, convert_to_numpy
from visadj_plugin.model.backends.base import Backend
from visadj_plugin.model.settings import ModelSettings


def _build_gamma_table(gamma: float) -> np.ndarray:
    return np.round(255 * np.linspace(0, 1, 256) ** gamma).astype(np.uint8)


class _Flip(NamedTuple):
    """A rotation by 180°, a transposition or both. Each is its own inverse."""

    rotates: bool
    transposes: bool

    def flip_raster(self, raster: np.ndarray) -> np.ndarray:
        """Flip `raster` [H, W] or [H, W, C]."""
        raster = cv2.flip(raster, -1) if self.rotates else raster
        return cv2.transpose(raster) if self.transposes else raster

    def flip_tensor(self, maps: Array) -> Array:
        """Flip the tensor `maps` [B, C, H, W] on its device."""
        maps = maps.flip(2, 3) if self.rotates else maps
        return maps.transpose(2, 3) if self.transposes else maps


# The passes after the first. Each flip gives shadows another direction.
_AUGMENTATIONS = (
    (_Flip(rotates=True, transposes=True), _build_gamma_table(0.7)),
    (_Flip(rotates=True, transposes=False), _build_gamma_table(0.85)),
    (_Flip(rotates=False, transposes=True), _build_gamma_table(1.0)),
)


def get_tta_scales(settings: ModelSettings) -> list[float]:
    """Return the scale of each pass. Upsampling the last one recovers roads narrower than the encoder's stride."""
    return [1.0] * (settings.views - 1) + [settings.zoom if settings.views > 1 and settings.any_window else 1.0]


def _rescale_raster(raster: np.ndarray, scale: float) -> np.ndarray:
    if scale == 1:
        return raster
    size = [round(length * scale) for length in raster.shape[1::-1]]
    return cv2.resize(raster, size, interpolation=cv2.INTER_CUBIC if scale > 1 else cv2.INTER_LINEAR)


def predict_maps_with_tta(backend: Backend, images: np.ndarray, settings: ModelSettings) -> tuple[Array, Array]:
    """Return the mean maps [B, C, H, W] of `images` [B, H, W, 3], and the features of the unaugmented pass."""
    total, features = backend.predict_maps(images)
    if settings.views == 1:
        return total, features
    for (flip, gamma_table), scale in zip(_AUGMENTATIONS, get_tta_scales(settings)[1:], strict=False):
        augmented = [_rescale_raster(flip.flip_raster(cv2.LUT(image, gamma_table)), scale) for image in images]
        total = total + _restore_maps(backend, backend.predict_maps(np.stack(augmented))[0], flip, scale)
    return total / settings.views, features


def _restore_maps(backend: Backend, maps: Array, flip: _Flip, scale: float) -> Array:
    """Undo `flip` and `scale` on `maps` [B, C, H, W]. Tensors that need no rescaling stay on their device."""
    if scale == 1 and not isinstance(maps, np.ndarray):
        return flip.flip_tensor(maps)
    planes = [
        [flip.flip_raster(_rescale_raster(plane, 1 / scale)) for plane in item] for item in convert_to_numpy(maps)
    ]
    return backend.move_to_device(np.array(planes))
