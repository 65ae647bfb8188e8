from itertools import count, islice

import numpy as np
import pytest

from tests.inference.oracle import OracleBackend
from visadj_plugin import InputError, find_model, length_f1
from visadj_plugin.demo.town import draw_town
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.inference.streaming import stream_window_graphs
from visadj_plugin.inference.windows import Window, WindowPixels
from visadj_plugin.model.backends.torch_backend import TorchBackend
from visadj_plugin.model.settings import ModelSettings


def build_window_pixels(index, image, valid_mask):
    height, width = valid_mask.shape
    return WindowPixels(Window(1000 * index, 0, width, height, (-np.inf, -np.inf, np.inf, np.inf)), image, valid_mask)


def test_accelerator_path_on_cpu_matches_single_windows_with_one_head_call_per_batch():
    model, town = find_model().load_model(), draw_town(256)[0][::2, ::2]
    predictor = Predictor(TorchBackend(model), model.settings.model_copy(update={"views": 1}))
    images = [town, town[::-1], np.hstack([town, town[:, ::-1]]), town[:, ::-1], town[::-1, ::-1]]
    pixels = [build_window_pixels(i, image, np.ones(image.shape[:2], bool)) for i, image in enumerate(images)]
    pixels[1].valid_mask[:, :70] = False
    expected = predictor.predict_window_graphs(pixels)

    predictor.backend.batch_pixels, predictor.backend.concurrent_batch_count = 6 * 256 * 256, 2
    batch_sizes = []
    model.head.register_forward_pre_hook(lambda head, inputs: batch_sizes.append(len(inputs[0])))
    blocks = [slice(0, 2), slice(0, 0), slice(2, 4), slice(4, 5)]
    results = list(stream_window_graphs(predictor, pixels.__getitem__, blocks, 4))
    assert [(block, len(graphs)) for block, graphs in results] == [(block, len(pixels[block])) for block in blocks]
    assert sorted(batch_sizes) == [1, 1, 3]
    actual = [window_graph for _, window_graphs in results for window_graph in window_graphs]
    for actual_window, expected_window in zip(actual, expected, strict=True):
        assert len(expected_window.graph.edges) > 20
        assert length_f1(expected_window.graph, actual_window.graph, 0.5) > 0.99


def test_stream_window_graphs_reads_bounded_prefix_of_endless_stream():
    read_indices = []

    def read_block(index):
        read_indices.append(index)
        return [build_window_pixels(index, np.zeros((32, 32, 3), np.uint8), np.ones((32, 32), bool))]

    results = stream_window_graphs(Predictor(OracleBackend(), ModelSettings()), read_block, count(), 4)
    assert [index for index, _ in islice(results, 5)] == [0, 1, 2, 3, 4]
    assert len(read_indices) < 10


def test_stream_window_graphs_propagates_reader_error():
    def read_block(index):
        raise InputError("truncated tile")

    with pytest.raises(InputError, match="truncated tile"):
        list(stream_window_graphs(Predictor(OracleBackend(), ModelSettings()), read_block, range(3), 2))
