import numpy as np
import pytest
from pydantic import ValidationError

from visadj_plugin.model.heads.candidates import find_nearest_neighbors
from visadj_plugin.model.heads.stroke_features import (
    STROKE_FEATURE_COUNT,
    _find_overlaps,
    _match_overlaps,
    compute_stroke_features,
    refine_nodes,
)
from visadj_plugin.model.heads.stroke_profiles import measure_scanlines
from visadj_plugin.model.settings import HeadSettings
from visadj_plugin.training.drawings.painter import Painter

LINE_WIDTH = 3
# Node 1 is 0.8 px from the chord between nodes 0 and 2.
POINTS = np.array([(20, 40), (110, 70 + 0.8 * np.hypot(1, 1 / 3)), (200, 100), (90, 190)])
PAIRS = np.array([(0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3)])


def render_maps(segments):
    painter = Painter(224)
    for segment in segments:
        painter.draw_edge(segment, LINE_WIDTH, (0, 0, 0))
    image, strokes = painter.read_buffers()
    return np.array([0 * strokes, strokes, 255 - image[..., 0]], np.float32) / 255


def measure_straight_paths(maps, segments):
    return measure_scanlines(maps[2], maps[1], segments, np.zeros(len(segments)))


def compute_features(maps, points, pairs):
    nodes = find_nearest_neighbors([points], 1, 500)
    return compute_stroke_features(maps[None], nodes, pairs, np.zeros(pairs.shape))


@pytest.mark.parametrize("seed", range(8))
def test_measure_scanlines_gives_width_and_offset_at_any_angle(seed):
    rng = np.random.default_rng(seed)
    angle, offset = rng.uniform(0, 2 * np.pi), rng.uniform(-0.7, 0.7)
    direction = np.array([np.cos(angle), np.sin(angle)])
    path = 112 + np.outer([-90, 90], direction)
    scanlines = measure_straight_paths(render_maps([path + offset * direction[::-1] * (-1, 1)]), path[None])
    assert np.median(scanlines.width) == pytest.approx(LINE_WIDTH, abs=0.05)
    assert scanlines.offset.mean() == pytest.approx(offset, abs=0.02)


def test_measure_scanlines_omits_shallow_crossing():
    segments = np.array([[(10, 100), (210, 100)], [(10, 85), (210, 115)]], float)
    scanlines = measure_straight_paths(render_maps(segments), segments)
    assert len(scanlines.t) > 200
    assert scanlines.width.max() < LINE_WIDTH + 0.1


def test_refine_nodes_moves_points_onto_center_lines():
    pairs, noisy_points = PAIRS[[1, 3, 5]], POINTS + np.random.default_rng(0).normal(0, 0.3, POINTS.shape)
    scanlines = measure_straight_paths(render_maps(POINTS[pairs]), noisy_points[pairs])
    actual, _ = refine_nodes(noisy_points, pairs, scanlines, np.ones(3, bool))
    assert actual[[0, 2, 3]] == pytest.approx(POINTS[[0, 2, 3]], abs=0.12)
    assert actual[1] == pytest.approx(noisy_points[1])


@pytest.mark.parametrize(("drawn", "expected_slope"), [([0, 2], 0), ([1], 1), ([0, 1, 2], 0.5)])
def test_match_overlaps_separates_short_edges_long_edge_and_both(drawn, expected_slope):
    scanlines = measure_straight_paths(render_maps(POINTS[PAIRS[drawn]]), POINTS[PAIRS[:3]])
    overlaps = _find_overlaps(POINTS, PAIRS[:3], np.zeros(3))
    features = _match_overlaps(scanlines, scanlines.width - LINE_WIDTH, overlaps)
    offset_slopes = (np.arctanh(features[[0, 2, 1], [1, 0, 2], 3] / 2) + 1) / 2
    assert offset_slopes == pytest.approx([expected_slope, expected_slope, 1 - expected_slope], abs=0.1)


def test_compute_stroke_features_does_not_depend_on_node_order():
    maps = render_maps(POINTS[PAIRS])
    expected = compute_features(maps, POINTS, PAIRS)
    actual = compute_features(maps, POINTS[::-1], 3 - PAIRS[:, ::-1])
    assert actual[:, ::-1] == pytest.approx(expected, abs=0.25)


@pytest.mark.parametrize("intensity", [0, 1])
@pytest.mark.parametrize("points", [POINTS, np.zeros((4, 2)), 3 * POINTS - 100])
def test_compute_stroke_features_is_finite_without_measurable_strokes(intensity, points):
    features = compute_features(np.full((3, 224, 224), intensity, np.float32), points, PAIRS)
    assert features.shape == (len(PAIRS), 2, STROKE_FEATURE_COUNT)
    assert np.isfinite(features).all()


def test_strokes_features_without_traced_path_are_rejected():
    with pytest.raises(ValidationError, match="requires path='traced'"):
        HeadSettings(features=("strokes",))
