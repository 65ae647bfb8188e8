"""TOPO: the similarity of two graphs in the neighborhood of each seed."""

import numpy as np

from visadj_plugin.graph.pickles import ListedGraph
from visadj_plugin.jit import compile_kernel
from visadj_plugin.metrics.kernels.matching import count_matches
from visadj_plugin.metrics.sat2graph.seeds import MATCH_DISTANCE, Seeds, generate_seeds, pair_seeds, suppress_seeds
from visadj_plugin.metrics.sat2graph.sphere import ORIGIN_LATITUDE, ProtocolSettings, convert_to_degrees
from visadj_plugin.metrics.sat2graph.walk import CsrGraph, build_csr_graph, sample_neighborhood

_SMALL_TILE_RADIUS = 0.0015
_MAX_COSINE_DISTANCE = 0.29
_DUPLICATE_OFFSET = 1e-5


def compute_topo(
    truth: ListedGraph, proposal: ListedGraph, settings: ProtocolSettings, extent: np.ndarray
) -> tuple[float, float, dict[str, float]]:
    """Return precision, recall and seed counts. `extent` is the maximum (row, col) of this and all earlier tiles."""
    south, east = convert_to_degrees(extent[None])[0]
    radius = _SMALL_TILE_RADIUS if ORIGIN_LATITUDE - south < 0.01 else settings.large_tile_radius
    truth_graph, proposal_graph = build_csr_graph(truth), build_csr_graph(proposal)
    seeds = generate_seeds(truth_graph, south, east)
    truth_seeds, proposal_seeds = pair_seeds(seeds, truth_graph, proposal_graph)
    precision, recall = _score_seeds(truth_graph, truth_seeds, proposal_graph, proposal_seeds, radius)
    scored_indices = np.flatnonzero(np.isfinite(precision))
    keep_mask = suppress_seeds(proposal_seeds.select_rows(scored_indices), precision[scored_indices], proposal_graph)
    kept_indices = scored_indices[keep_mask]
    counts = dict[str, float](seeds=len(seeds.points), seeds_scored=len(scored_indices), seeds_kept=len(kept_indices))
    if not len(kept_indices):
        return 0.0, 0.0, counts
    return float(precision[kept_indices].mean()), float(recall[kept_indices].sum() / len(seeds.points)), counts


@compile_kernel
def _score_seeds(
    truth: CsrGraph, truth_seeds: Seeds, proposal: CsrGraph, proposal_seeds: Seeds, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    precision, recall = np.full(len(truth_seeds.points), np.nan), np.full(len(truth_seeds.points), np.nan)
    for i in range(len(precision)):
        (n1, n2), (d1, d2) = truth_seeds.ends[i], truth_seeds.end_distances[i]
        holes, is_two_way = sample_neighborhood(truth, n1, n2, d1, d2, radius)
        (n1, n2), (d1, d2) = proposal_seeds.ends[i], proposal_seeds.end_distances[i]
        marbles = sample_neighborhood(proposal, n1, n2, d1, d2, radius)[0]
        if len(holes) and len(marbles):
            extended_holes = np.concatenate((holes, holes[is_two_way]))
            for duplicate in range(len(holes), len(extended_holes)):
                extended_holes[duplicate, 0] += _DUPLICATE_OFFSET
                extended_holes[duplicate, 1] += _DUPLICATE_OFFSET
            precision[i] = count_matches(marbles, extended_holes, MATCH_DISTANCE, _MAX_COSINE_DISTANCE) / len(marbles)
            recall[i] = count_matches(marbles, holes, MATCH_DISTANCE, _MAX_COSINE_DISTANCE) / len(holes)
    return precision, recall
