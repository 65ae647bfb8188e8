"""Upstream's crops, made deterministic and extended with the target graph of each crop."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rtree.index import Index
from torch.utils.data import Dataset

from sam_road_patch.data.augment import augment_crop
from sam_road_patch.options import Options
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.simplify import clip_graph

_MAX_CROP_ATTEMPTS = 10
_BOUNDARY_PADDING = 0.1  # Pixels. Upstream includes nodes that lie exactly on the boundary of a crop.


class _CropRecorder:
    """Replaces the dataset's list of label generators, to observe which crop upstream samples."""

    def __init__(self, generators: Sequence[Any]):
        self.generators = generators
        self.generator: Any = None
        self.box, self.rotation_count, self.node_seed = np.zeros(4), 0, 0

    def __len__(self) -> int:
        return len(self.generators)

    def __getitem__(self, tile_index: int) -> "_CropRecorder":
        self.generator = self.generators[tile_index]
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Rebuild the R-trees of tiles that upstream loaded itself, which are empty after unpickling."""
        vars(self).update(state)
        for generator in self.generators if isinstance(self.generators, list) else ():
            points = generator.subdivide_points.tolist()
            generator.graph_rtee = Index((index, (*point, *point), None) for index, point in enumerate(points))

    def sample_patch(self, patch: Any, rot_index: int = 0) -> Any:
        self.box, self.rotation_count = np.ravel(patch), rot_index
        np.random.seed(self.node_seed)
        return self.generator.sample_patch(patch, rot_index)

    def build_target_graph(self) -> Graph:
        """Return the roads of the last crop, in its rotated pixel coordinates."""
        roads = self.generator.full_graph_origin
        padded_box = self.box + _BOUNDARY_PADDING * np.array([-1, -1, 1, 1])
        graph = clip_graph(Graph(roads.vs["point"], roads.get_edgelist()), tuple(padded_box))
        nodes = graph.nodes - self.box[:2]
        for _ in range(self.rotation_count):
            nodes = np.column_stack([nodes[:, 1], self.box[2] - self.box[0] - nodes[:, 0]])
        return Graph(nodes, graph.edges)


class CropDataset(Dataset):
    """Wraps a SatMapDataset, so that an item depends only on its index. A training index is any 64-bit seed.

    Args:
        with_targets: Add the crop's target graph to each item, as `truths` = (nodes, edges).
        augment: Transform training images and masks. Nodes are not transformed, so no head may use them.
    """

    def __init__(self, dataset: Any, options: Options, *, with_targets: bool, augment: bool):
        self.dataset, self.options, self.with_targets, self.augment = dataset, options, with_targets, augment
        self.recorder = dataset.graph_label_generators = _CropRecorder(dataset.graph_label_generators)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "dataset"), name)

    def __len__(self) -> int:
        if self.dataset.is_train and self.options.epoch_windows:
            return self.options.epoch_windows
        # Upstream's length is None for Global-Scale's training set. Apply its rule for the other datasets.
        crops_per_tile = max(1, self.dataset.IMAGE_SIZE // self.options.patch_size) ** 2
        return self.dataset.__len__() or len(self.dataset.rgbs) * crops_per_tile

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng, is_train = np.random.default_rng(index), self.dataset.is_train
        for _ in range(_MAX_CROP_ATTEMPTS if is_train else 1):
            # Upstream samples the tile, offset and rotation from NumPy's global generator, so a seed is a crop.
            np.random.seed(rng.integers(self.options.window_pool or 2**32))
            self.recorder.node_seed = int(rng.integers(2**32))
            item = self.dataset[index]
            if item["road_mask"].mean() >= self.options.min_road_share:
                break
        if self.with_targets:
            target_graph = self.recorder.build_target_graph()
            item["truths"] = target_graph.nodes, target_graph.edges
        return augment_crop(item, rng) if self.augment and is_train else item


def collate_crops(upstream_collate: Callable, items: list[dict[str, Any]]) -> dict[str, Any]:
    truths = [item.pop("truths") for item in items if "truths" in item]
    return upstream_collate(items) | ({"truths": truths} if truths else {})
