"""The orchestration of each head: neighbor search, scoring, candidate selection and classification.

A pipeline imports no torch. It calls the head's stages by name through `run_stage`, which PyTorch, ONNX Runtime
and the exporter each provide.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name

import numpy as np

from visadj_plugin.model.arrays import Array, convert_to_numpy, create_zeros
from visadj_plugin.model.heads.candidates import Nodes, find_nearest_neighbors, select_candidates
from visadj_plugin.model.heads.stroke_features import compute_stroke_features
from visadj_plugin.model.heads.tracing import trace_neighbors
from visadj_plugin.model.registry import get_head_entry
from visadj_plugin.model.settings import HeadSettings

type StageRunner = Callable[..., Sequence[Array]]  # (stage name, *inputs) to outputs


@dataclass(frozen=True)
class Edges:
    """The scored candidate edges of a batch of windows.

    Attributes:
        nodes: The nodes of all windows.
        pairs: Indices [E, 2] into `nodes`, ordered by window.
        logits: Edge logits [E].
        curve_offset: The offset [E, 2] of each path's midpoint from its chord, if the head predicts it.
        neighbor_scores: ASNS scores [N, P] of `nodes.neighbor_indices`, if the head has that sampler.
    """

    nodes: Nodes
    pairs: np.ndarray
    logits: Array
    curve_offset: Array | None = None
    neighbor_scores: Array | None = None


def run_head(
    run_stage: StageRunner, settings: HeadSettings, features: Array, maps: Array, points: Sequence[np.ndarray]
) -> Edges:
    """Run the registered pipeline on `features` [B, C, h, w], `maps` [B, 2, H, W] and each window's `points`."""
    return resolve_name(str(get_head_entry(settings.kind).pipeline))(run_stage, settings, features, maps, points)


def run_visadj(
    run_stage: StageRunner, settings: HeadSettings, features: Array, maps: Array, points: Sequence[np.ndarray]
) -> Edges:
    """Score each node's neighbors, select the best as candidate edges, and classify the candidates jointly."""
    if settings.path == "traced":
        nodes, get_curve_offsets = trace_neighbors(convert_to_numpy(maps[:, 1]), points, settings.pool, settings.reach)
    else:
        nodes, get_curve_offsets = find_nearest_neighbors(points, settings.pool, settings.reach), None
    if not nodes.neighbor_mask.any():
        return Edges(nodes, np.empty((0, 2), np.int64), create_zeros(features, 0))
    node_inputs = nodes.points, nodes.batch_index, nodes.neighbor_indices
    scores, *descriptors = run_stage("score_neighbors", features, maps, *node_inputs)
    candidates = select_candidates(nodes, convert_to_numpy(scores), settings.neighbours, settings.sampler)
    traced_inputs = [get_curve_offsets(candidates.pairs)] if get_curve_offsets else []
    if "strokes" in settings.features:
        traced_inputs.append(compute_stroke_features(convert_to_numpy(maps), nodes, candidates.pairs, *traced_inputs))
    logits, curve_offset = run_stage("classify_edges", *descriptors, *node_inputs, *candidates, *traced_inputs)
    return Edges(nodes, candidates.pairs, logits, curve_offset, scores if settings.sampler.startswith("asns") else None)


def run_toponet(
    run_stage: StageRunner, settings: HeadSettings, features: Array, maps: Array, points: Sequence[np.ndarray]
) -> Edges:
    """Classify the directed pair from each node to each of its K nearest neighbors."""
    if settings.path == "traced":
        pool_size = max(settings.pool, settings.neighbours)
        nodes = trace_neighbors(convert_to_numpy(maps[:, 1]), points, pool_size, settings.reach)[0]
        nodes = nodes.keep_nearest(settings.neighbours)
    else:
        nodes = find_nearest_neighbors(points, settings.neighbours, settings.reach)
    source, rank = np.nonzero(nodes.neighbor_mask)
    pairs = np.column_stack([source, nodes.neighbor_indices[source, rank]])
    if len(pairs) == 0:
        return Edges(nodes, pairs, create_zeros(features, 0))
    (logits,) = run_stage("classify_edges", features, maps, *nodes)
    return Edges(nodes, pairs, logits[source, rank])
