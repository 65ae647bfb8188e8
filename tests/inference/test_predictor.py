import numpy as np
import pytest
import torch

from tests.inference.oracle import OracleBackend
from visadj_plugin import Graph, find_model
from visadj_plugin.demo.town import draw_town
from visadj_plugin.graph.draw import render_point_heatmap
from visadj_plugin.inference.graph_decoding import decode_road_graph, select_edges
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.model.backends.torch_backend import TorchBackend
from visadj_plugin.model.settings import ModelSettings


@pytest.mark.parametrize("views", [1, 2])
def test_predictor_gives_equal_results_for_batched_and_single_windows(views):
    model = find_model().load_model()
    predictor = Predictor(TorchBackend(model), model.settings.model_copy(update={"views": views, "zoom": 1.0}))
    town = draw_town(256)[0][::2, ::2]
    images = [town, np.full_like(town, 90), town[::-1]]
    valid_masks = np.ones((3, 256, 256), bool)
    valid_masks[2, :, :40] = False
    batch = predictor.predict_windows(images, valid_masks)
    points = predictor.find_nodes(batch)
    assert [len(window_points) > 0 for window_points in points] == [True, False, True]
    assert not batch.host_maps[2, :, :, :40].any()
    for index, actual in enumerate(predictor.predict_edges(batch)):
        single = predictor.predict_windows([images[index]], [valid_masks[index]])
        torch.testing.assert_close(batch.maps[index], single.maps[0], atol=1e-4, rtol=0)
        (expected,) = predictor.predict_edges(single, [points[index]])
        np.testing.assert_array_equal(actual.edges, expected.edges)
        np.testing.assert_allclose(actual.confidence, expected.confidence, atol=1e-3)


@pytest.mark.parametrize("zoom", [1.5, 2])
@pytest.mark.parametrize("views", [1, 2, 3, 4])
def test_tta_with_rescaled_pass_preserves_peak_position(views, zoom):
    relative_areas = []

    class RecordingBackend(OracleBackend):
        def predict_maps(self, images):
            relative_areas.append(images[..., 0].size / (64 * 128))
            return super().predict_maps(images)

    peak = np.round(255 * render_point_heatmap(np.array([[40.3, 21.7]]), 64, 128, 3)).astype(np.uint8)
    predictor = Predictor(RecordingBackend(), ModelSettings(views=views, zoom=zoom))
    road_map = predictor.predict_windows([np.dstack([peak] * 3)]).maps[0, 1]
    assert relative_areas == [1] * (views - 1) + [zoom**2 if views > 1 else 1]
    centroid = (np.indices(road_map.shape) * road_map).sum(axis=(1, 2)) / road_map.sum() + 0.5
    assert centroid == pytest.approx((21.7, 40.3), abs=0.03)


@pytest.mark.parametrize("zoom", [1, 1.5])
def test_tta_on_tensors_equals_tta_on_arrays(zoom):
    class TensorBackend(OracleBackend):
        move_to_device = staticmethod(torch.as_tensor)

        def predict_maps(self, images):
            maps, features = super().predict_maps(images)
            return torch.as_tensor(maps), features

    images = list(np.random.default_rng(0).integers(256, size=(2, 64, 128, 3), dtype=np.uint8))
    expected, actual = (
        Predictor(backend, ModelSettings(views=4, zoom=zoom)).predict_windows(images).maps
        for backend in (OracleBackend(), TensorBackend())
    )
    np.testing.assert_allclose(actual.numpy(), expected, atol=1e-6)


def test_select_edges_keeps_isolated_nodes_and_most_confident_duplicate():
    candidates = Graph(np.eye(4, 2), [(1, 0), (0, 1), (1, 2)], [0.6, 0.9, 0.5], {"label": [1, 2, 3]})
    graph = select_edges(candidates, 0.5)
    assert (len(graph.nodes), graph.edges.tolist()) == (4, [[0, 1]])
    assert (graph.confidence.tolist(), graph.edge_attributes["label"].tolist()) == ([0.9], [2])


def test_decode_road_graph_splits_curved_edge_and_copies_its_attributes():
    attributes = {"curve_offset": [(0, 0.1), (0, 4.0)], "label": [7, 8]}
    candidates = Graph([(30, 50), (50, 50), (70, 50)], [(0, 1), (1, 2)], [0.9, 0.8], attributes)
    graph = decode_road_graph(candidates, np.zeros((100, 100)), np.ones((100, 100), bool), ModelSettings())
    assert graph.nodes[3:].tolist() == [[60, 54]]
    assert {name: values.tolist() for name, values in graph.edge_attributes.items()} == {"label": [7, 8, 8]}


def test_predict_windows_with_local_normalization_encodes_only_valid_bounding_box():
    encoded_shapes = []

    class RecordingBackend(OracleBackend):
        def predict_maps(self, images):
            encoded_shapes.append(images.shape[:3])
            return super().predict_maps(images)

    images = np.random.default_rng(0).integers(256, size=(3, 256, 256, 3), dtype=np.uint8)
    valid_masks = np.zeros((3, 256, 256), bool)
    valid_masks[0] = valid_masks[1, 40:100, 200:] = True
    actual, expected = (
        Predictor(RecordingBackend(), ModelSettings(normalisation=name)).predict_windows(images, valid_masks)
        for name in ("local", "stretch")
    )
    assert encoded_shapes == [(1, 256, 256), (1, 96, 64), (1, 32, 32), (3, 256, 256)]
    np.testing.assert_array_equal(actual.maps, expected.maps)
    np.testing.assert_array_equal(actual.features[1, :, 4:16, 24:], expected.features[1, :, 4:16, 24:])
