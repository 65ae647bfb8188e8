"""A disk cache for the embeddings of a frozen encoder."""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from visadj_plugin.caching import get_cache_directory
from visadj_plugin.files import atomic_output
from visadj_plugin.model.encoders.vit import encode_image
from visadj_plugin.training.loop import select_precision


def hash_arrays(arrays: Iterable[Any]) -> str:
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(np.ascontiguousarray(array.detach().float().cpu() if isinstance(array, Tensor) else array).data)
    return hasher.hexdigest()[:24]


class CachedEncoder:
    """Replaces `encoder.forward`. The cache key is a hash of the weights and the pixels."""

    def __init__(self, encoder: nn.Module, precision: str, *, cache_training: bool = False):
        """Without `cache_training`, only validation crops are cached, because training crops never repeat."""
        self.encoder, self.requested_precision, self.cache_training = encoder, precision, cache_training

    @cached_property
    def precision(self) -> str:
        if self.requested_precision != "auto":
            return self.requested_precision
        return "bfloat16" if select_precision(next(self.encoder.parameters()).device) == "bf16-mixed" else "float32"

    @cached_property
    def directory(self) -> Path:
        """The cache directory, resolved on first use so that the hash covers the loaded checkpoint."""
        return (
            get_cache_directory() / "sam-road" / f"embeddings-{hash_arrays(self.encoder.parameters())}-{self.precision}"
        )

    def __call__(self, images: Tensor) -> Tensor:
        if self.encoder.training and not self.cache_training:
            return self._encode_images(images).to(images)
        return torch.cat([self._load_embedding(image[None]) for image in images]).to(images)

    @torch.no_grad()
    def _encode_images(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.precision == "bfloat16"):
            return encode_image(self.encoder, images).float().contiguous()

    def _load_embedding(self, image: Tensor) -> Tensor:
        path = self.directory / f"{hash_arrays([image])}.safetensors"
        if not path.exists():
            with atomic_output(path, overwrite=True) as temporary_path:
                temporary_path.write_bytes(save({"embedding": self._encode_images(image).cpu()}))
        return load_file(path)["embedding"]
