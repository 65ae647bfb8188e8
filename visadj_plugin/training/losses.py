"""The segmentation, coverage and edge losses. Each is finite when it has no valid element."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from visadj_plugin.model.attributes import BRIDGE_CHANNEL, CLASS_CHANNELS
from visadj_plugin.training.recipe import Losses

_JUNCTION_DICE_WEIGHT = 0.3  # junctions cover few pixels, so their Dice term is noisy
_BISECTION_ITERATIONS = 24
_BRIDGE_POSITIVE_WEIGHT = 4
_MINOR_CLASSES = slice(2, 4)  # service and track in ROAD_CLASSES
_MINOR_ROAD_THRESHOLD = 0.3


def compute_total_loss(losses: Mapping[str, Tensor], weights: Losses, head: nn.Module | None = None) -> Tensor:
    """Return the sum of `losses`, each multiplied by the field of `weights` that has its name.

    Every parameter of `head` gets a gradient, even if the batch has no candidate edge. DDP requires that.
    """
    terms = [getattr(weights, name) * loss for name, loss in losses.items()]
    if head is not None:
        first_elements = torch.cat([parameter.flatten()[:1] for parameter in head.parameters()])
        terms.append(0 * first_elements.sum())
    return torch.stack(terms).sum()


def compute_segmentation_loss(logits: Tensor, targets: Tensor, valid_mask: Tensor, weights: Losses) -> Tensor:
    """Return the loss of junction and road `logits` [B, 2, H, W] over the pixels of `valid_mask` [B, H, W]."""
    logits = logits.float()
    mask = valid_mask[:, None].float()
    probabilities = logits.sigmoid() * mask
    targets = targets * mask
    pixel_count = mask.sum().clamp(min=1)
    pixel_weights = mask + (weights.foreground - 1) * targets
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets, pixel_weights, reduction="sum")
    squared_error = (probabilities - targets).square().sum(dim=(0, 2, 3))
    # With squares in the denominator, the Dice loss reaches zero for a soft target.
    dice = squared_error / ((probabilities.square() + targets.square()).sum(dim=(0, 2, 3)) + 1e-3 * pixel_count)
    return (
        weights.cross_entropy * cross_entropy / pixel_count
        + weights.squared_error * squared_error.sum() / pixel_count
        + weights.dice * (_JUNCTION_DICE_WEIGHT * dice[0] + dice[1])
    )


def compute_edge_loss(logits: Tensor, is_connected: Tensor, weights: Losses) -> Tensor:
    """Return the mean focal loss of the candidate edges' `logits` [E]."""
    margin = torch.where(is_connected, logits, -logits).float()
    class_weight = torch.where(is_connected, weights.focal_alpha, 1 - weights.focal_alpha)
    # (1 - p) ** gamma through its logarithm, because the power has no gradient at p = 1.
    focal_weight = (weights.focal_gamma * functional.logsigmoid(-margin)).exp()
    return -(class_weight * focal_weight * functional.logsigmoid(margin)).sum() / max(len(logits), 1)


def compute_coverage_loss(
    scores: Tensor, neighbor_mask: Tensor, is_connected: Tensor, alpha: float, weights: Losses
) -> Tensor:
    """Return the loss between the entmax of each node's neighbor `scores` [N, P] and its true neighbors."""
    from entmax import entmax_bisect

    rows = is_connected.any(dim=1)
    scores, neighbor_mask, is_connected = (tensor[rows].float() for tensor in (scores, neighbor_mask, is_connected))
    if len(scores) == 0:
        return scores.sum()
    target = (1 - weights.smoothing) * is_connected / is_connected.sum(dim=1, keepdim=True)
    target = target + weights.smoothing * neighbor_mask / neighbor_mask.sum(dim=1, keepdim=True)
    scores = scores.masked_fill(neighbor_mask == 0, -1e4)
    if weights.coverage_form == "paper":
        probabilities = entmax_bisect(scores, alpha, n_iter=_BISECTION_ITERATIONS)
        return -(target * probabilities.clamp(min=1e-6).log()).sum(dim=1).mean()

    def compute_entropy(distribution: Tensor) -> Tensor:
        return (1 - distribution.pow(alpha).sum(dim=1)) / (alpha * (alpha - 1))

    # The Fenchel-Young loss. Its gradient is entmax - target, which is nonzero even where entmax is zero.
    probabilities = entmax_bisect(scores.detach(), alpha, n_iter=_BISECTION_ITERATIONS)
    linear_term = ((probabilities - target) * scores).sum(dim=1)
    return (linear_term + compute_entropy(probabilities) - compute_entropy(target)).mean()


def compute_attribute_losses(features: Tensor, codes: Tensor) -> dict[str, Tensor]:
    """Return the `road_class` and `bridge` losses of `features` [B, C, h, w] where `codes` [B, 2, H, W] are known."""
    stride = codes.shape[2] // features.shape[2]
    class_codes, bridge_codes = codes[:, :, stride // 2 :: stride, stride // 2 :: stride].unbind(1)
    class_logits, bridge_logits = features[:, CLASS_CHANNELS].float(), features[:, BRIDGE_CHANNEL].float()
    class_loss = functional.cross_entropy(class_logits, class_codes.long() - 1, ignore_index=-1, reduction="sum")
    bridge_targets = (bridge_codes - 1).clamp(min=0) / 254
    bridge_weights = (bridge_codes > 0) * (1 + (_BRIDGE_POSITIVE_WEIGHT - 1) * bridge_targets)
    bridge_loss = functional.binary_cross_entropy_with_logits(
        bridge_logits, bridge_targets, bridge_weights, reduction="sum"
    )
    return {
        "road_class": class_loss / (class_codes > 0).sum().clamp(min=1),
        "bridge": bridge_loss / (bridge_codes > 0).sum().clamp(min=1),
    }


def find_unlabelled_minor_roads(logits: Tensor, features: Tensor, targets: Tensor) -> Tensor:
    """Return the mask [B, H, W] around predicted service roads and tracks that have no label nearby."""
    stride = logits.shape[2] // features.shape[2]
    minor_probability = features[:, CLASS_CHANNELS].float().softmax(dim=1)[:, _MINOR_CLASSES].sum(dim=1, keepdim=True)
    road_probability = functional.max_pool2d(logits[:, 1:2].float(), stride).sigmoid()
    is_labelled = functional.max_pool2d(targets[:, 1:], stride) > 0.05
    is_minor_road = (road_probability * minor_probability > _MINOR_ROAD_THRESHOLD) & ~is_labelled
    return is_minor_road[:, 0].repeat_interleave(stride, 1).repeat_interleave(stride, 2)
