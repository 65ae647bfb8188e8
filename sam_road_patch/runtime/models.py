"""Mixins for upstream's model classes. Upstream's encoder, decoder, steps and optimizer are still used."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from pydantic import ValidationError
from torch import Tensor, nn

from sam_road_patch.data.detected_nodes import replace_nodes
from sam_road_patch.head import EdgePredictions
from sam_road_patch.options import Options
from sam_road_patch.runtime.adapters import VisAdjAdapter
from visadj_plugin.graph.core import Graph
from visadj_plugin.model.io.checkpoints import build_head_record
from visadj_plugin.model.io.migration import migrate_state_dict
from visadj_plugin.model.io.upstream_config import UpstreamConfig
from visadj_plugin.model.settings import HeadSettings
from visadj_plugin.training.losses import compute_segmentation_loss

Batch = dict[str, Any]

_OPTIMIZED_NAMES_KEY = "matched_param_names"
_TEST_REPORT = """\
Split: {split}. The scores below are the best F1 of mask pixels (keypoint, road) and of node pairs (topo).
Each head has its own candidate pairs, so pair F1 does not compare heads. For APLS and TOPO, run:
  python inferencer.py --config CONFIG --data DATA --checkpoint CHECKPOINT --search-thresholds --output_dir NAME
  visadj score DATA save/NAME --protocol {protocol}"""


class CompatibilityMixin(LightningModule):
    """Makes wandb optional, handles batches without pairs, and stores the settings in checkpoints."""

    head_settings: HeadSettings
    options: Options
    config: Any
    logs_images: bool
    topo_net: Any
    map_decoder: Any
    matched_param_names: set[str]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.trainer.precision != "32-true":
            # Nested tensors do not support autocast. PyTorch disables them under CUDA's autocast, but not the CPU's.
            for module in self.modules():
                if isinstance(module, nn.TransformerEncoder):
                    module.use_nested_tensor = False

    def training_step(self, batch: Batch, batch_idx: int) -> Any:
        if self.options.detected_node_fraction and self.head_settings.kind != "skeleton":
            batch = self._use_detected_nodes(batch)
        return self.run_step(super().training_step, batch, batch_idx, "train")

    @torch.no_grad()
    def _use_detected_nodes(self, batch: Batch) -> Batch:
        indices = (torch.rand(len(batch["rgb"])) < self.options.detected_node_fraction).nonzero()[:, 0].tolist()
        if not indices:
            return batch
        pairs = torch.zeros_like(batch["pairs"][indices, :1])
        points = torch.zeros_like(batch["graph_points"][indices, :1])
        mask_scores = super().forward(batch["rgb"][indices], points, pairs, pairs[..., 0] == 0)[1]
        torch.clear_autocast_cache()  # Parameters cast under no_grad would receive no gradient in this step.
        masks = dict(zip(indices, mask_scores.movedim(3, 1).float().cpu().numpy(), strict=True))
        return replace_nodes(batch, masks, self.config, self.options.visadj.labels)

    def log(self, name: str, *args: Any, **kwargs: Any) -> None:
        # Upstream's `topo_f1` is the F1 of candidate pairs, not the TOPO metric.
        super().log("pair_f1" if name == "topo_f1" else name, *args, **kwargs)

    def validation_step(self, batch: Batch, batch_idx: int) -> Any:
        # Upstream logs batch 0 as a wandb image table.
        return self.run_step(super().validation_step, batch, batch_idx + (not self.logs_images), "val")

    def test_step(self, batch: Batch, batch_idx: int) -> Any:
        return self.run_step(super().test_step, batch, batch_idx, "test")

    def run_step(self, upstream_step: Callable, batch: Batch, batch_index: int, stage: str) -> Any:
        if not batch["valid"].any():
            # The mean loss over zero pairs is NaN. Mark one padding pair as a valid negative.
            batch["valid"][0, 0, 0] = True
        return upstream_step(batch, batch_index)

    def on_test_end(self) -> None:
        def compute_finite_curve(compute: Callable) -> tuple[Tensor, ...]:
            precision, recall, thresholds = compute()
            return precision.nan_to_num().clamp(min=1e-12), recall.nan_to_num(), thresholds

        # F1 is NaN where precision and recall are both zero, and argmax would select that threshold.
        for name, curve in self.named_children():
            if name.endswith("_pr_curve"):
                vars(curve)["compute"] = partial(compute_finite_curve, curve.compute)  # type: ignore[arg-type]
        print(_TEST_REPORT.format(split=self.options.val_split or "test", protocol=self.options.protocol))
        super().on_test_end()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        try:
            inference_config = UpstreamConfig.model_validate(dict(self.config))
        except ValidationError:  # Training needs no thresholds. Without them, extraction requires --model-config.
            inference_config = None
        checkpoint.update(build_head_record(self.head_settings, inference_config))
        checkpoint[_OPTIMIZED_NAMES_KEY] = sorted(self.matched_param_names)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        # Upstream optimizes only the encoder parameters that SAM's weights matched, so a resume needs the same set.
        self.matched_param_names = set(checkpoint.get(_OPTIMIZED_NAMES_KEY, self.matched_param_names))


class SegmentationMixin(CompatibilityMixin):
    """Trains without a graph head. The logged topology loss is the constant ln 2."""

    mask_logits: Tensor

    def forward(self, rgb: Tensor, points: Tensor, pairs: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        self.mask_logits, mask_scores, *_ = super().forward(rgb, points, pairs, valid)
        edge_logits = torch.zeros_like(valid, dtype=torch.float32)[..., None]
        return self.mask_logits, mask_scores, edge_logits, edge_logits.sigmoid()

    def run_step(self, upstream_step: Callable, batch: Batch, batch_index: int, stage: str) -> Any:
        loss = super().run_step(upstream_step, batch, batch_index, stage)
        if not self.options.maps.dice:
            return loss
        # With cross-entropy alone, thin roads get low probabilities and the junction mask mimics the road mask.
        targets = torch.stack([batch["keypoint_mask"], batch["road_mask"]], dim=1)
        logits, valid_mask = self.mask_logits.movedim(3, 1), torch.ones_like(targets[:, 0])
        extra_loss = compute_segmentation_loss(logits, targets, valid_mask, self.options.visadj.losses)
        self.log(f"{stage}_node_loss", extra_loss, batch_size=len(targets))
        return loss + extra_loss if stage == "train" else loss

    def configure_optimizers(self) -> Any:
        optimizer_config: Any = super().configure_optimizers()
        if self.device.type == "cpu":  # The unfused update of the encoder's parameters is slow on a CPU.
            for group in optimizer_config["optimizer"].param_groups:
                group["fused"] = True
        return optimizer_config


class VisAdjMixin(CompatibilityMixin):
    """Edge logits and scores refer to the pairs that ASNS selected, which each call stores in `predictions`."""

    topo_net: VisAdjAdapter
    predictions: EdgePredictions
    step_outputs: tuple[Tensor, ...] | None = None

    def forward(self, rgb: Tensor, *node_inputs: Any, truths: list[Graph] | None = None) -> tuple[Tensor, ...]:
        if self.step_outputs is not None:
            return self.step_outputs
        mask_logits, mask_scores, embeddings, _ = super().forward(rgb, *node_inputs)
        points, pairs, valid = node_inputs
        masks = mask_scores.movedim(3, 1)
        self.predictions = self.topo_net.predict_edges(embeddings, masks, points, pairs, valid, truths)
        return mask_logits, mask_scores, self.predictions.logits, self.predictions.scores

    def run_step(self, upstream_step: Callable, batch: Batch, batch_index: int, stage: str) -> Any:
        inputs = (batch[key] for key in ("rgb", "graph_points", "pairs", "valid"))
        mask_logits, mask_scores, *_ = self(*inputs, truths=[Graph(*truth) for truth in batch["truths"]])
        edges = self.predictions
        batch = batch | {"pairs": edges.pairs, "valid": edges.valid.clone(), "connected": edges.connected}
        # Upstream's step adds the mask loss and the metrics. Its edge loss is logged, but has no gradient.
        self.step_outputs = mask_logits, mask_scores, edges.logits.detach(), edges.scores.detach()
        try:
            loss = super().run_step(upstream_step, batch, batch_index, stage)
        finally:
            self.step_outputs = None
        if stage != "test":
            head_losses = {f"{stage}_{name}_loss": value for name, value in edges.losses.items() if name != "total"}
            self.log_dict(head_losses, batch_size=len(edges.valid))
        return loss + edges.losses["total"] if stage == "train" else loss

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        # Upstream's scripts load checkpoint files themselves. Migration leaves current keys unchanged.
        return super().load_state_dict(migrate_state_dict(state_dict, version=1), *args, **kwargs)

    def infer_toponet(
        self, embeddings: Tensor, points: Tensor, pairs: Tensor, valid: Tensor, masks: Tensor | None = None
    ) -> Tensor:
        if masks is None:  # SAM-Road's inferencer does not keep the masks of each crop.
            masks = self.map_decoder(embeddings).sigmoid()
        self.predictions = self.topo_net.predict_edges(embeddings, masks, points, pairs, valid)
        return self.predictions.scores
