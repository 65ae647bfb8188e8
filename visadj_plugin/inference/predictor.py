"""The path from windows to graphs, shared by extraction, validation and drawings. It does not import torch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from typing import Self

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.graph.core import Graph
from visadj_plugin.inference.graph_decoding import add_road_attributes, decode_road_graph, trace_skeleton_candidates
from visadj_plugin.inference.stitch import WindowGraph, crop_window_graph
from visadj_plugin.inference.tta import predict_maps_with_tta
from visadj_plugin.inference.windows import Window, WindowPixels
from visadj_plugin.model.arrays import Array, convert_to_numpy, create_zeros
from visadj_plugin.model.attributes import ATTRIBUTE_CHANNELS
from visadj_plugin.model.backends.base import Backend
from visadj_plugin.model.devices import get_thread_count
from visadj_plugin.model.io.source import ModelSource, find_model
from visadj_plugin.model.settings import ModelSettings, Thresholds

_MAX_ENCODER_STRIDE = 32


@dataclass(frozen=True)
class DensePrediction:
    """The segmentation network's output for a batch of windows.

    Attributes:
        maps: Probabilities [B, C, H, W] on the backend's device, zero at nodata. Channel 0 is nodes and 1 is roads.
        features: The graph head's input [B, C, h, w] on the backend's device.
        valid_masks: [B, H, W] on the host, False at nodata.
    """

    maps: Array
    features: Array
    valid_masks: np.ndarray

    @cached_property
    def host_maps(self) -> np.ndarray:
        """`maps` as a NumPy array."""
        return convert_to_numpy(self.maps)

    @cached_property
    def road_maps(self) -> np.ndarray:
        """The road probabilities as a NumPy array [B, H, W]."""
        return convert_to_numpy(self.maps[:, 1])

    def read_features(self, channels: slice) -> np.ndarray:
        """Return the given `channels` of `features` as a NumPy array [B, c, h, w]."""
        return convert_to_numpy(self.features[:, channels])


@dataclass(frozen=True)
class Predictor:
    """Runs a model on batches of windows.

    The stages are separate methods, so that a threshold search can keep the result of one and repeat the next.

    Attributes:
        backend: The backend that executes the model.
        settings: The model's settings, including its thresholds.
        batch_size: The number of windows in a batch. None is what fits the device's free memory, and 1 on a CPU.
    """

    backend: Backend
    settings: ModelSettings
    batch_size: int | None = None

    @classmethod
    def from_model(
        cls,
        model: PathLike | ModelSource | None = None,
        *,
        device: str = "auto",
        thread_count: int | None = None,
        task: str = "roads",
        batch_size: int | None = None,
    ) -> Self:
        """Load `model` on `device`. The backend is cached per process.

        Raises:
            InputError: The model cannot be loaded or was not trained for `task`, or `batch_size` is below 1.
        """
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size={batch_size} (--batch-size) must be at least 1.")
        source = model if isinstance(model, ModelSource) else find_model(model)
        return cls(source.load_backend(device, thread_count or get_thread_count(), task), source.settings, batch_size)

    def replace_thresholds(self, thresholds: Thresholds) -> Self:
        """Return a predictor with other `thresholds` and the same backend."""
        return replace(self, settings=self.settings.model_copy(update={"thresholds": thresholds}))

    def predict_windows(
        self, images: Sequence[np.ndarray], valid_masks: Sequence[np.ndarray] | None = None
    ) -> DensePrediction:
        """Run the segmentation network on equally sized uint8 RGB `images` [H, W, 3] with `valid_masks` [H, W]."""
        batch = np.stack(images)
        masks = np.ones(batch.shape[:3], bool) if valid_masks is None else np.stack(valid_masks)
        # Windows anchored to the map grid overhang the scene. Older models saw the padding, and still do.
        if self.settings.normalisation == "local" and self.settings.any_window:
            maps, features = self._predict_valid_regions(batch, masks)
        else:
            maps, features = predict_maps_with_tta(self.backend, batch, self.settings)
        return DensePrediction(
            maps if masks.all() else maps * self.backend.move_to_device(masks[:, None]), features, masks
        )

    def _predict_valid_regions(self, images: np.ndarray, valid_masks: np.ndarray) -> tuple[Array, Array]:
        """Run the network on the bounding box of each of `valid_masks`. Maps and features are zero outside it."""
        alignment = _MAX_ENCODER_STRIDE * (1 if self.settings.zoom == 1 else 2)
        indices_by_box = defaultdict(list)
        for index, valid_mask in enumerate(valid_masks):
            indices_by_box[_find_aligned_box(valid_mask, alignment)].append(index)
        count, height, width = valid_masks.shape
        if list(indices_by_box) == [(0, 0, width, height)]:
            return predict_maps_with_tta(self.backend, images, self.settings)
        outputs: list[Array] = []
        for (x0, y0, x1, y1), indices in indices_by_box.items():
            crops = predict_maps_with_tta(self.backend, images[indices, y0:y1, x0:x1], self.settings)
            for output_index, crop in enumerate(crops):
                stride = (x1 - x0) // crop.shape[3]
                if output_index == len(outputs):
                    outputs.append(create_zeros(crop, count, crop.shape[1], height // stride, width // stride))
                outputs[output_index][indices, :, y0 // stride : y1 // stride, x0 // stride : x1 // stride] = crop
        return outputs[0], outputs[1]

    def find_nodes(self, dense: DensePrediction) -> list[np.ndarray]:
        """Return each window's nodes [n, 2]."""
        return self.backend.find_nodes(dense.maps, self.settings.nodes, self.settings.thresholds)

    def predict_edges(self, dense: DensePrediction, points: Sequence[np.ndarray] | None = None) -> list[Graph]:
        """Return each window's candidate edges, with calibrated confidence and the attribute `curve_offset`.

        `points` are each window's nodes [n, 2], by default those of `find_nodes`.
        """
        if self.settings.head.kind == "skeleton":
            return [trace_skeleton_candidates(road_map, self.settings) for road_map in dense.road_maps]
        points = self.find_nodes(dense) if points is None else points
        window_edges = self.backend.predict_edges(dense.features, dense.maps, points)
        return [
            Graph(nodes, edges.pairs, self._calibrate_logits(edges.logits), {"curve_offset": edges.curve_offset})
            for nodes, edges in zip(points, window_edges, strict=True)
        ]

    def _calibrate_logits(self, logits: np.ndarray) -> np.ndarray:
        scale, shift = self.settings.calibration
        return (1 + np.tanh((scale * logits.astype(float) + shift) / 2)) / 2  # a sigmoid that cannot overflow

    def decode_graphs(self, candidates: Sequence[Graph], dense: DensePrediction) -> list[Graph]:
        """Return each window's roads in window coordinates, from the `candidates` of `predict_edges`."""
        graphs = [
            decode_road_graph(graph, road_map, valid_mask, self.settings)
            for graph, road_map, valid_mask in zip(candidates, dense.road_maps, dense.valid_masks, strict=True)
        ]
        if not self.settings.decoder.attributes:
            return graphs
        logits, height = dense.read_features(ATTRIBUTE_CHANNELS), dense.valid_masks.shape[1]
        return [add_road_attributes(*window, height) for window in zip(graphs, logits, strict=True)]

    def get_batch_size(self, window_pixel_count: int) -> int:
        """Return the number of windows of `window_pixel_count` pixels in a batch."""
        return self.batch_size or max(self.backend.batch_pixels // window_pixel_count, 1)

    def predict_batches(self, pixels: Sequence[WindowPixels]) -> Iterator[tuple[Sequence[Window], DensePrediction]]:
        """Split `pixels` into batches of one window size, and yield the windows and the dense prediction of each."""
        pixels_by_shape = defaultdict(list)
        for item in pixels:
            pixels_by_shape[item.valid_mask.shape].append(item)
        for (height, width), items in pixels_by_shape.items():
            for batch in batched(items, self.get_batch_size(height * width)):
                windows, images, valid_masks = zip(*batch, strict=True)
                yield windows, self.predict_windows(images, valid_masks)

    def decode_window_graphs(
        self, windows: Sequence[Window], candidates: Sequence[Graph], dense: DensePrediction
    ) -> list[WindowGraph]:
        """Return each window's roads in scene coordinates, cropped for `stitch_window_graphs`."""
        graphs = self.decode_graphs(candidates, dense)
        return [
            crop_window_graph(graph, window, valid_mask, self.settings)
            for graph, window, valid_mask in zip(graphs, windows, dense.valid_masks, strict=True)
        ]

    def predict_window_graphs(self, pixels: Sequence[WindowPixels]) -> list[WindowGraph]:
        """Run all stages on `pixels`, and return the input of `stitch_window_graphs` in the same order."""
        window_graphs: dict[Window, WindowGraph] = {}
        for windows, dense in self.predict_batches(pixels):
            graphs = self.decode_window_graphs(windows, self.predict_edges(dense), dense)
            window_graphs.update(zip(windows, graphs, strict=True))
        return [window_graphs[item.window] for item in pixels]


def _find_aligned_box(valid_mask: np.ndarray, alignment: int) -> tuple[int, int, int, int]:
    """Return the smallest nonempty (x0, y0, x1, y1), in multiples of `alignment`, that contains the valid pixels."""
    bounds = []
    for is_valid in (valid_mask.any(axis=0), valid_mask.any(axis=1)):
        first, last = np.flatnonzero(is_valid)[[0, -1]] // alignment if is_valid.any() else (0, 0)
        bounds.append((int(first) * alignment, min(int(last + 1) * alignment, len(is_valid))))
    (x0, x1), (y0, y1) = bounds
    return x0, y0, x1, y1
