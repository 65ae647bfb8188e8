"""Node features: a local image descriptor and the node's position."""

from functools import cache

import cv2
import numpy as np
import torch
from torch.nn import functional

from eval.graph_construction.data import IMAGE_SIZE
from eval.graph_construction.store import load_or_compute
from visadj_plugin.model.io.hub import download_model_files

FEATURES = ("vit", "cnn", "sift")
PRECISION = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
# The name in timm, and the stage that is read: the ViT's last block, and ResNet18's third stage. Both have stride 16.
_MODELS = {"vit": ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 11), "cnn": ("resnet18.a1_in1k", 3)}
_SIFT_SIZE = 8 / 3  # OpenCV's 4 x 4 histograms are each 1.5 sizes wide, so they cover 16 px


def compute_node_features(images: np.ndarray, points: np.ndarray, kind: str, input_size: int) -> np.ndarray:
    """Return float32 [B, N, D + 2] for `points` [B, N, 2]. A backbone's input is upsampled to `input_size`."""
    positions = np.nan_to_num(points) / IMAGE_SIZE
    if kind == "sift":
        descriptors = load_or_compute(
            "sift", np.append(images, points.view(np.uint8)), lambda: _compute_sift_descriptors(images, points)
        ) / np.float32(512)
    else:
        maps = torch.from_numpy(
            load_or_compute(f"{kind}-{input_size}", images, lambda: _compute_feature_maps(images, kind, input_size))
        )
        grid = 2 * torch.from_numpy(positions) - 1
        sampled = functional.grid_sample(maps.float(), grid[:, None], padding_mode="border", align_corners=False)
        descriptors = sampled[:, :, 0].transpose(1, 2).numpy()
    return np.concatenate([descriptors, positions], axis=-1)


def _compute_sift_descriptors(images: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return upright uint8 descriptors [B, N, 128] with an L2 norm of 512."""
    sift, descriptors = cv2.SIFT.create(sigma=0.8), np.zeros((*points.shape[:2], 128), np.uint8)
    for row, image, image_points in zip(descriptors, images, points - 0.5, strict=True):
        keypoints = [
            cv2.KeyPoint(x, y, _SIFT_SIZE, 0) for x, y in image_points[np.isfinite(image_points[:, 0])].tolist()
        ]
        row[: len(keypoints)] = sift.compute(image, keypoints)[1]
    return descriptors


@cache
def _load_backbone(kind: str, input_size: int) -> torch.nn.Module:
    import timm

    name = _MODELS[kind][0]
    weights = {
        "file": download_model_files(f"timm/{name}", ["model.safetensors"]) / "model.safetensors",
        "custom_load": False,
    }
    size = {"img_size": input_size} if kind == "vit" else {}
    model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=weights, **size)
    return model.eval().to(PRECISION, memory_format=torch.channels_last)


@torch.inference_mode()
def _compute_feature_maps(images: np.ndarray, kind: str, input_size: int) -> np.ndarray:
    """Return float16 [B, D, input_size / 16, input_size / 16], which all node detectors share."""
    model, maps = _load_backbone(kind, input_size), []
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    for batch in torch.from_numpy(images).split(16):
        upsampled = functional.interpolate(batch[:, None] / 255, input_size, mode="bicubic")
        upsampled = ((upsampled - mean) / std).to(PRECISION, memory_format=torch.channels_last)
        stage = [_MODELS[kind][1]]
        maps += model.forward_intermediates(upsampled, stage, norm=True, stop_early=True, intermediates_only=True)
    return torch.cat(maps).half().contiguous().numpy()
