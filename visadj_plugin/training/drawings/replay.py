"""The stream of samples that fills the replay buffer. It depends only on the seed and the step, so it can resume."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from visadj_plugin.training.drawings.sample import Sample, SampleSource
from visadj_plugin.training.module import collate_unchanged
from visadj_plugin.training.recipe import Recipe

_PREFILL_STEPS = 16  # The first step adds this many steps' samples.
_BLOCK_STEPS = 1024  # Per worker. The source is reseeded for each block, so a resume repeats only recent blocks.


@dataclass
class ReplayItem:
    """A replay buffer entry. For a frozen model, it caches the uint8 `maps` [H, W, C], `features` and `points`."""

    sample: Sample
    maps: Tensor | None = None
    features: Tensor | None = None
    points: np.ndarray | None = None
    priority: float = 1.0


class _SampleStream(IterableDataset):
    """Yields the new samples of each step, from the start of block `first_block`."""

    def __init__(self, source: SampleSource, samples_per_step: int, seed: Sequence[int], first_block: int):
        self.source, self.samples_per_step, self.seed, self.first_block = source, samples_per_step, seed, first_block

    def __iter__(self) -> Iterator[list[Sample]]:
        worker_id = worker.id if (worker := get_worker_info()) else 0
        for block in count(self.first_block):
            stream = self.source.iter_samples(np.random.default_rng([*self.seed, block, worker_id]))
            for step in range(_BLOCK_STEPS):
                is_first_step = block == worker_id == step == 0
                yield list(islice(stream, self.samples_per_step * (_PREFILL_STEPS if is_first_step else 1)))


@dataclass
class ReplayLoader:
    """Yields the items that each step from `first_step` adds to the buffer.

    In a resumed run, the first batch also has the earlier contents of the buffer, with the stored `priorities`.
    """

    source: SampleSource
    recipe: Recipe
    rank: int
    first_step: int
    priorities: Sequence[float]

    def __iter__(self) -> Iterator[list[ReplayItem]]:
        sampling, worker_count = self.recipe.pictures, self.recipe.loader_workers
        block_size = _BLOCK_STEPS * max(worker_count, 1)
        first_block = max(self.first_step - math.ceil(sampling.memory / sampling.fresh), 0) // block_size
        stream = _SampleStream(self.source, sampling.fresh, (self.recipe.seed, self.rank), first_block)
        context = "spawn" if worker_count else None
        loader = DataLoader(
            stream, None, collate_fn=collate_unchanged, num_workers=worker_count, multiprocessing_context=context
        )
        batches = (list(map(ReplayItem, samples)) for samples in loader)
        history: deque[ReplayItem] = deque(maxlen=sampling.memory)
        for items in islice(batches, self.first_step - first_block * block_size):
            history.extend(items)
        for item, priority in zip(history, self.priorities, strict=False):
            item.priority = priority
        yield [*history, *next(batches)]
        history.clear()
        yield from batches
