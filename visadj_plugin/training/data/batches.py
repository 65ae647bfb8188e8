"""The stream of training batches. A batch depends only on the seed and the step, so a resumed run repeats it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from visadj_plugin.graph.core import Graph
from visadj_plugin.training.data.augment import Batch, augment_blocks
from visadj_plugin.training.data.blocks import Atlas, read_blocks
from visadj_plugin.training.data.crops import Crops, CropSampler
from visadj_plugin.training.data.regions import LabeledRegion
from visadj_plugin.training.data.water import build_water_textures
from visadj_plugin.training.recipe import Recipe

_MAX_WATER_TEXTURES = 192
_FILL_PROBABILITY = 0.9  # of rotated crops, and not with a graph head, whose true graph would lack the filled roads


class HostBatch(NamedTuple):
    """What a loader provides: `blocks` unless they come from an atlas, and `truths` if a graph head is trained."""

    crops: Crops
    blocks: Tensor | None
    truths: list[Graph]


class BatchSource:
    """Samples crops of `regions` on the host, and resamples and augments them on `device`."""

    def __init__(self, regions: Sequence[LabeledRegion], recipe: Recipe, device: torch.device):
        self.recipe = recipe
        self.device = device
        self.sampler = CropSampler(regions, recipe)
        use_atlas = device.type != "cpu" and all(region.pixels for region in regions)
        self.atlas = Atlas(regions, recipe.labels, device) if use_atlas else None
        artifact_count = int(recipe.steps * recipe.batch_size * recipe.augmentation.artefacts)
        textures = build_water_textures(recipe.model.window, min(artifact_count // 4 + 1, _MAX_WATER_TEXTURES))
        water = torch.from_numpy(textures).to(device)
        self.augment = partial(
            torch.compile(augment_blocks, dynamic=False) if recipe.compile else augment_blocks,
            water=water,
            size=recipe.model.window,
            settings=recipe.augmentation,
            fill_probability=_FILL_PROBABILITY * recipe.augmentation.turn * (recipe.model.head.kind == "skeleton"),
        )

    def stream_batches(self, steps: range, rank: int = 0) -> "HostBatchStream":
        """Return the batches of `steps` for one DDP process."""
        return HostBatchStream(self.sampler, steps, rank, reads_blocks=self.atlas is None)

    def load_blocks(self, crops: Crops, size: int) -> Tensor:
        """Return the blocks of `size` pixels around the crops' centers, on the device."""
        if self.atlas is not None:
            return self.atlas.gather_blocks(crops, size)
        return read_blocks(self.sampler.regions, crops, size, self.recipe.labels).to(self.device)

    def build_batch(self, crops: Crops, blocks: Tensor | None = None) -> Batch:
        """Return the augmented crops. The augmentation uses PyTorch's global random state."""
        if blocks is None:
            blocks = self.load_blocks(crops, self.sampler.block_size)
        matrices = torch.from_numpy(crops.matrices).float()
        with torch.autocast(self.device.type, enabled=False):
            return self.augment(*(tensor.to(self.device, non_blocking=True) for tensor in (blocks, matrices)))


class HostBatchStream(IterableDataset):
    """The host's part of each batch. Loader workers take the steps in turn."""

    def __init__(self, sampler: CropSampler, steps: range, rank: int, *, reads_blocks: bool):
        self.sampler = sampler
        self.steps = steps
        self.rank = rank
        self.reads_blocks = reads_blocks

    def __iter__(self) -> Iterator[HostBatch]:
        worker = get_worker_info()
        sampler, recipe = self.sampler, self.sampler.recipe
        for step in self.steps[worker.id :: worker.num_workers] if worker else self.steps:
            crops = sampler.sample_crops(np.random.default_rng([recipe.seed, self.rank, step]), recipe.batch_size)
            blocks, truths = None, []
            if self.reads_blocks:
                blocks = read_blocks(sampler.regions, crops, sampler.block_size, recipe.labels)
            if recipe.model.head.kind != "skeleton":
                truths = [sampler.crop_truth(*crop) for crop in zip(*crops, strict=True)]
            yield HostBatch(crops, blocks, truths)
