"""Augmentation for `MAPS.augment`. Upstream only rotates its crops."""

from typing import Any

import cv2
import numpy as np
import torch


def augment_crop(item: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """Apply color jitter, and a horizontal flip with probability 0.5."""
    image = _jitter_sharpness(_jitter_color(item["rgb"].byte().numpy(), rng), rng)
    item["rgb"] = torch.from_numpy(image).float()
    flipped_keys = ("rgb", "keypoint_mask", "road_mask") if rng.random() < 0.5 else ()
    return item | {key: item[key].flip(1) for key in flipped_keys}


def _jitter_color(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomize the saturation, gamma, contrast and brightness of a uint8 RGB image."""
    saturation = 0 if rng.random() < 0.08 else np.exp(rng.normal(0, 0.3))
    image = cv2.transform(image, saturation * np.eye(3) + (1 - saturation) * rng.dirichlet((6, 8, 4)))

    def sample_band_offsets(shared_sigma: float, band_sigma: float) -> np.ndarray:
        return rng.normal(0, shared_sigma) + rng.normal(0, band_sigma * (saturation > 0), 3)

    curve = np.linspace(0, 1, 256)[:, None] ** np.exp(sample_band_offsets(0.2, 0.04))
    curve = (curve - 0.4) * np.exp(sample_band_offsets(0.17, 0.04)) + 0.4 + sample_band_offsets(0.05, 0.015)
    return cv2.LUT(image, (255 * curve).clip(0, 255).astype(np.uint8)[None])


def _jitter_sharpness(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    choice = rng.random()
    if choice < 0.2:
        return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.1))
    if choice < 0.3:
        amount = rng.uniform(0.3, 1.2)
        return cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), 1), -amount, 0)
    return image
