"""Online distillation: a frozen teacher sees the same augmented crops as the student."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from visadj_plugin.errors import InputError
from visadj_plugin.model.io.source import find_model
from visadj_plugin.model.network import RoadModel
from visadj_plugin.training.data.augment import Batch
from visadj_plugin.training.losses import compute_segmentation_loss
from visadj_plugin.training.recipe import Recipe


class Distillation(nn.Module):
    """Holds the linear projections from the student's features to the teacher's. They are not part of the model.

    The features are the encoder's last level and the decoder's output. Unlike a road map, they also describe
    buildings, vegetation and water, so each crop constrains the student more.
    """

    def __init__(self, student: RoadModel, recipe: Recipe):
        super().__init__()
        source = find_model(recipe.teacher)
        source.check_task("roads")
        for key in ("resolution", "window", "normalisation"):
            teacher_value, student_value = getattr(source.settings, key), getattr(recipe.model, key)
            if teacher_value != student_value:
                raise InputError(f"teacher={recipe.teacher}: has {key}={teacher_value}, but model has {student_value}.")
        teacher = source.load_model().requires_grad_(False)
        teacher.to(memory_format=torch.channels_last)
        # Not a submodule, which keeps it out of checkpoints and in evaluation mode.
        self.get_teacher = lambda: teacher
        self.recipe = recipe
        self.crop_count = math.ceil(recipe.teacher_fraction * recipe.batch_size)
        level_projection = nn.Conv2d(student.encoder.widths[-1], teacher.encoder.widths[-1], 1)
        decoder_projection = nn.Conv2d(student.decoder.feature_width, teacher.decoder.feature_width, 1)
        self.projections = nn.ModuleList([level_projection, decoder_projection])
        # Random projections would send arbitrary gradients into a pretrained student.
        for parameter in self.projections.parameters():
            nn.init.zeros_(parameter)

    def forward(self, batch: Batch, logits: Tensor, student_features: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        """Return the losses `teacher_maps` and `teacher_features` of the first `crop_count` crops of `batch`."""
        count, teacher = self.crop_count, self.get_teacher()
        with torch.no_grad():
            levels = teacher.encode_image(batch.image[:count])
            teacher_logits, decoder_features = teacher.decoder(levels)
        feature_losses = [
            compute_feature_loss(projection(_standardize_features(features[:count])), targets)
            for projection, features, targets in zip(
                self.projections, student_features, (levels[-1], decoder_features), strict=True
            )
        ]
        targets, valid_mask = teacher_logits.float().sigmoid(), batch.valid_mask[:count]
        return {
            "teacher_maps": compute_segmentation_loss(logits[:count], targets, valid_mask, self.recipe.losses),
            "teacher_features": torch.stack(feature_losses).mean(),
        }


def compute_feature_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return the fraction of the variance of `targets` [B, C, h, w] that `predictions` [B, C, H, W] do not explain."""
    if predictions.shape[2:] != targets.shape[2:]:
        predictions = functional.interpolate(predictions, targets.shape[2:], mode="bilinear")
    return functional.mse_loss(predictions.float(), _standardize_features(targets))


def _standardize_features(features: Tensor) -> Tensor:
    """Center each channel of `features` [B, C, H, W], and scale all by one factor to a variance of 1."""
    centered = features.float() - features.float().mean(dim=(0, 2, 3), keepdim=True)
    return centered / (centered.square().mean() + 1e-6).sqrt()
