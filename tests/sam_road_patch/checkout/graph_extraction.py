import numpy as np
from scipy.spatial import cKDTree


def nms_points(points, scores, radius):
    """Keep the highest-scoring point in each grid cell. Scores are clipped to 1."""
    points = points[np.argsort(-np.minimum(scores, 1), kind="stable")]
    return points[np.unique(points // radius, axis=0, return_index=True)[1]]


def find_nearest_pairs(points, config):
    source_indices = np.arange(len(points))[:, None]
    ranks = range(2, config.MAX_NEIGHBOR_QUERIES + 2)
    neighbors = cKDTree(points).query(points, ranks, distance_upper_bound=config.NEIGHBOR_RADIUS)[1]
    valid = neighbors < len(points)
    return np.stack(np.broadcast_arrays(source_indices, np.where(valid, neighbors, source_indices)), axis=2), valid
