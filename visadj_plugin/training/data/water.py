"""Synthetic water, which the labelled datasets almost lack."""

import cv2
import numpy as np


def synthesize_water(size: int, rng: np.random.Generator) -> np.ndarray:
    """Return uint8 RGB [size, size, 3] with ripples, swell and glint, at contrasts up to that of stretched water."""
    waves = np.zeros((size, size, 1), np.float32)
    for wavelength in (1, 1, 3, 12):
        grid_shape = np.maximum(2, size / (wavelength * 8 ** rng.random(2))).astype(int)
        noise = cv2.resize(rng.standard_normal(grid_shape, np.float32), (size, size), interpolation=cv2.INTER_CUBIC)
        waves[..., 0] += rng.random() ** 2 * noise
    amplitude = rng.uniform(1, 6)
    image = (128 + amplitude * waves + rng.normal(0, 0.5, (size, size, 3))).astype(np.uint8)
    if rng.random() < 0.5:  # normalization also amplifies JPEG blocks
        encoded = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 95))))[1]
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    color = rng.uniform(10, 150) + rng.normal(0, 12, 3)
    gain = np.exp(rng.uniform(0.5, 4.3)) / amplitude
    return (color + gain * (image - 128.0)).clip(0, 255).astype(np.uint8)


def draw_boat_mask(size: int, rng: np.random.Generator) -> np.ndarray:
    """Return a uint8 mask [size, size] of scattered rocks, or of boats in rows, which resemble houses on a street."""
    mask = np.zeros((size, size), np.uint8)
    x, y = np.meshgrid(*(np.arange(-size, size, spacing) for spacing in rng.uniform(20, 90, 2)))
    centers = (x + 1j * y).ravel() * np.exp(1j * rng.uniform(0, 2 * np.pi)) + rng.random() * size * (1 + 1j)
    centers += rng.choice([1, 30]) * rng.normal(size=(len(centers), 2)) @ (1, 1j)
    for center in centers[rng.random(len(centers)) < rng.uniform(0.3, 1.3)]:
        axes = rng.integers(2, (14, 8)).tolist()
        cv2.ellipse(mask, (int(center.real), int(center.imag)), axes, rng.uniform(0, 180), 0, 360, (255,), -1)
    return mask


def build_water_textures(size: int, count: int) -> np.ndarray:
    """Return uint8 [count, 4, size, size]: RGB water, and a mask of boats that is empty for every second texture."""
    rng = np.random.default_rng(0)
    textures = np.zeros((count, 4, size, size), np.uint8)
    for index, texture in enumerate(textures):
        texture[:3] = synthesize_water(size, rng).transpose(2, 0, 1)
        if index % 2:
            texture[:3] = texture[:3] * rng.uniform(0.1, 0.8)
            texture[3] = draw_boat_mask(size, rng)
    return textures
