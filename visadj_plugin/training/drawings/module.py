"""The Lightning module for node-link images."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader

from visadj_plugin.graph.draw import render_line_heatmap, render_point_heatmap
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.model.backends.torch_backend import TorchBackend
from visadj_plugin.model.heads.base import Edges
from visadj_plugin.model.heads.baselines.base import BaselineHead
from visadj_plugin.model.network import RoadModel
from visadj_plugin.model.nodes import find_nodes
from visadj_plugin.training.drawings.replay import ReplayItem, ReplayLoader
from visadj_plugin.training.drawings.sample import Sample, SampleSource
from visadj_plugin.training.drawings.thresholds import tune_drawing_thresholds
from visadj_plugin.training.head_step import run_head_step
from visadj_plugin.training.labels import Adjacency, label_windows
from visadj_plugin.training.losses import compute_segmentation_loss
from visadj_plugin.training.module import TrainingModule, collate_unchanged
from visadj_plugin.training.recipe import Labels, Recipe
from visadj_plugin.training.run_state import RunState

_SIGMA_PER_RADIUS = 0.08  # Increase of the heatmap sigma per pixel of node radius.
_MIN_PRIORITY = 0.12  # Sampling priority of a correctly predicted sample. A new sample has 1.
_PEAK_CELL_SIZE_PX = 32
_LOGGED_SAMPLE_COUNT = 64
_PRIORITIES_KEY = "replay_priorities"


def render_targets(sample: Sample, labels: Labels, corner: np.ndarray, crop_size: int) -> np.ndarray:
    """Return the node heatmap and the stroke map [2, crop_size, crop_size] of the crop at `corner`."""
    truth, (x, y) = sample.truth.transform_nodes(lambda points: points - corner), corner
    node_sigma = labels.node_sigma + _SIGMA_PER_RADIUS * sample.radius
    nodes = render_point_heatmap(truth.nodes, crop_size, crop_size, node_sigma)
    if sample.strokes is None:
        return np.stack([nodes, render_line_heatmap(truth.segments, crop_size, crop_size, labels.road_sigma)])
    return np.stack([nodes, sample.strokes[y : y + crop_size, x : x + crop_size] * np.float32(1 / 255)])


def compute_peak_loss(peak_errors: Tensor) -> Tensor:
    """Return the focal loss of `peak_errors`. A false node has too few pixels to affect a mean over pixels."""
    return -(peak_errors.square() * (1.001 - peak_errors).log()).mean()


class DrawingTrainingModule(TrainingModule):
    """Trains on batches from a replay buffer, because rendering a drawing costs more than a step."""

    def __init__(
        self,
        model: RoadModel,
        recipe: Recipe,
        source: SampleSource,
        validation_samples: Sequence[Sample],
        state: RunState | None = None,
    ):
        super().__init__(model, recipe, state)
        self.source = source
        self.validation_items = [ReplayItem(sample) for sample in validation_samples]
        self.replay_buffer: deque[ReplayItem] = deque(maxlen=recipe.pictures.memory)
        self.stored_priorities: list[float] = []

    def train_dataloader(self) -> ReplayLoader:
        """Return the stream of new replay items."""
        return ReplayLoader(self.source, self.recipe, self.global_rank, self.global_step, self.stored_priorities)

    def val_dataloader(self) -> DataLoader:
        """Return the validation items whose losses are logged."""
        items: Any = self.validation_items[:_LOGGED_SAMPLE_COUNT]
        return DataLoader(items, self.recipe.batch_size, collate_fn=collate_unchanged)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add each process's priorities. The samples themselves are rendered again on resume."""
        super().on_save_checkpoint(checkpoint)
        priorities, strategy = [float(item.priority) for item in self.replay_buffer], self.trainer.strategy
        checkpoint[_PRIORITIES_KEY] = [strategy.broadcast(priorities, rank) for rank in range(self.trainer.world_size)]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Read this process's priorities, if the checkpoint has them."""
        super().on_load_checkpoint(checkpoint)
        self.stored_priorities = dict(enumerate(checkpoint.get(_PRIORITIES_KEY, ()))).get(self.global_rank, [])

    def tune_thresholds(self, device: str) -> RoadModel:
        """Return the model with thresholds tuned on the validation samples."""
        if self.model.head is not None:
            predictor = Predictor(TorchBackend(self.model, device), self.recipe.model)
            samples = [item.sample for item in self.validation_items]
            dense_predictions = (predictor.predict_windows([sample.image]) for sample in samples)
            truths, radius = [sample.truth for sample in samples], self.recipe.labels.radius
            self.model.settings = tune_drawing_thresholds(predictor, dense_predictions, truths, radius)
        return self.model

    def compute_losses(self, batch: list[ReplayItem], teacher_forcing_probability: float) -> dict[str, Tensor]:
        """See `TrainingModule.compute_losses`. In training, `batch` is first added to the replay buffer."""
        rng = np.random.default_rng([self.recipe.seed, self.global_rank, self.global_step if self.training else 0])
        if self.training:
            self.replay_buffer.extend(batch)
            batch = self._sample_batch(rng)
        losses = {}
        if self.recipe.parts == "head":
            maps, features = self.get_cached_maps(batch)
        else:
            logits, features, losses["node"], peak_errors = self._run_segmentation_step(batch, rng)
            maps = logits.detach().sigmoid()
            if self.recipe.losses.peak:
                losses["peak"] = compute_peak_loss(peak_errors)
                _update_priorities(batch, peak_errors.detach().amax(dim=1).square().cpu().numpy())
        if self.model.head is None:
            return losses
        points = []
        for item, item_maps in zip(batch, maps, strict=True):
            if rng.random() < teacher_forcing_probability:
                nodes = rng.normal(item.sample.truth.nodes, self.recipe.labels.node_noise)
            else:
                nodes = self._detect_nodes(item_maps, item.sample) if item.points is None else item.points
            points.append(rng.permutation(nodes))
        return losses | self._run_head_step(batch, features, maps, points)

    def _sample_batch(self, rng: np.random.Generator) -> list[ReplayItem]:
        priorities = np.array([item.priority for item in self.replay_buffer])
        batch_size = min(self.recipe.batch_size, len(priorities))
        indices = rng.choice(len(priorities), batch_size, replace=False, p=priorities / priorities.sum())
        return [self.replay_buffer[index] for index in indices]

    def _run_segmentation_step(self, batch: list[ReplayItem], rng: np.random.Generator) -> tuple[Tensor, ...]:
        window, images, targets = self.recipe.model.window, [], []
        crop_size = min(self.recipe.pictures.crop or window, window) if self.model.head is None else window
        for sample in (item.sample for item in batch):
            center = rng.choice(sample.truth.nodes) if len(sample.truth.nodes) else np.zeros(2)
            x, y = corner = (center - crop_size * rng.uniform(0.1, 0.9, 2)).astype(int).clip(0, window - crop_size)
            images.append(sample.image[y : y + crop_size, x : x + crop_size])
            targets.append(render_targets(sample, self.recipe.labels, corner, crop_size))
        forward: Any = self._run_segmentation
        if self.recipe.compile and self.training:
            forward = torch.compile(forward)
        return forward(*(torch.as_tensor(np.stack(arrays), device=self.device) for arrays in (images, targets)))

    def _run_segmentation(self, images: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        """Return the logits, the features, the segmentation loss and each cell's largest node map error [B, cells]."""
        logits, features = self.model(images)
        valid_mask = torch.ones_like(targets[:, 0], dtype=torch.bool)
        # The loss weights channel 1 highest, so the node map is moved there.
        loss = compute_segmentation_loss(logits[:, :2].flip(1), targets.flip(1), valid_mask, self.recipe.losses)
        node_errors = (logits[:, :1].float().sigmoid() - targets[:, :1]).abs()
        return logits.float(), features, loss, functional.max_pool2d(node_errors, _PEAK_CELL_SIZE_PX).flatten(1)

    def _detect_nodes(self, maps: Tensor, sample: Sample) -> np.ndarray:
        """Return the highest-scoring nodes, limited in count because an untrained map has many peaks."""
        settings = self.recipe.model
        detected = find_nodes(maps.cpu().numpy(), settings.nodes, settings.thresholds)
        return detected[: len(sample.truth.nodes) * 3 // 2 + 4]

    @torch.no_grad()
    def get_cached_maps(self, batch: list[ReplayItem]) -> tuple[Tensor, Tensor]:
        """Return the frozen model's maps and features for `batch`."""
        predict = torch.compile(self.model.predict_maps) if self.recipe.compile else self.model.predict_maps
        for item in batch:
            if item.maps is None:
                maps, features = predict(torch.as_tensor(item.sample.image, device=self.device)[None])
                item.points, item.features = self._detect_nodes(maps[0], item.sample), features[0].bfloat16()
                item.maps = (255 * maps[0] + 0.5).byte().permute(1, 2, 0).contiguous()
        maps, features = (torch.stack([getattr(item, name) for item in batch]) for name in ("maps", "features"))
        return maps.float().div_(255).permute(0, 3, 1, 2), features.float()

    def _run_head_step(
        self, batch: list[ReplayItem], features: Tensor, maps: Tensor, points: list[np.ndarray]
    ) -> dict[str, Tensor]:
        head = self.model.head
        assert head is not None
        labels = label_windows(points, [item.sample.truth for item in batch], self.recipe.labels.radius, "hungarian")
        if isinstance(head, BaselineHead):
            adjacencies = _split_adjacency(labels, points)
            with torch.autocast(self.device.type, enabled=False):
                return {"edge": head.compute_loss(features.float(), maps.float(), points, adjacencies)}

        def record_errors(module: object, inputs: object, edges: Edges) -> None:
            _update_priorities(batch, _compute_max_edge_errors(edges, labels, len(batch)))

        with head.register_forward_hook(record_errors):
            return run_head_step(head, features, maps, points, labels, self.recipe.losses)


def _split_adjacency(labels: Adjacency, points: list[np.ndarray]) -> list[np.ndarray]:
    """Return the boolean adjacency matrix of each image."""
    node_counts = [len(image_points) for image_points in points]
    indices = np.split(np.arange(sum(node_counts)), np.cumsum(node_counts)[:-1])
    return [labels.find_rows(*np.meshgrid(nodes, nodes)) >= 0 for nodes in indices]


def _compute_max_edge_errors(edges: Edges, labels: Adjacency, batch_size: int) -> np.ndarray:
    errors = np.abs(edges.logits.detach().sigmoid().cpu().numpy() - (labels.find_rows(*edges.pairs.T) >= 0))
    max_errors = np.zeros(batch_size)
    np.maximum.at(max_errors, edges.nodes.batch_index[edges.pairs[:, 0]], errors)
    return max_errors


def _update_priorities(batch: list[ReplayItem], max_errors: np.ndarray) -> None:
    """Hard-example mining: the priority follows the largest error, and decays for unlearnable samples."""
    for item, error in zip(batch, max_errors, strict=True):
        item.priority = _MIN_PRIORITY + min(2 * error, 1) * 0.8 * min(item.priority, 1)
