import numpy as np
import pytest
import torch

from visadj_plugin.graph.draw import render_line_heatmap
from visadj_plugin.model.heads.tracing import trace_strokes
from visadj_plugin.model.heads.visadj.edge_features import sample_strips
from visadj_plugin.model.network import build_head
from visadj_plugin.model.settings import ModelSettings
from visadj_plugin.training.drawings.styles import evaluate_arcs

ENDS = np.array([[(20, 30), (180, 40)], [(20, 30), (100, 170)], [(180, 40), (100, 170)]], float)


def render_strokes(lines):
    segments = np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines])
    return render_line_heatmap(segments, 200, 200, 1.0)


@pytest.mark.parametrize("curvature", [0.1, -0.12])
def test_trace_strokes_finds_lines_and_arcs_and_rejects_blank_pairs(curvature):
    lines = evaluate_arcs(ENDS[:2], np.array([0, curvature]), np.linspace(0, 1, 41)[None])
    is_connected, curve_offsets = trace_strokes(render_strokes(lines), ENDS)
    assert is_connected.tolist() == [True, True, False]
    assert not curve_offsets[0].any()
    assert ENDS[1].mean(axis=0) + curve_offsets[1] == pytest.approx(lines[1, 20], abs=1)


def test_sample_strips_reads_profile_from_window_of_path():
    maps = torch.rand(2, 16, 24, 3, generator=torch.Generator().manual_seed(0))
    x, y = torch.tensor([[[5.5, 6.5]]]), torch.tensor([[[1.5, 1.5]]])
    values = sample_strips(maps.permute(0, 3, 1, 2), torch.tensor([[1]]), x, y, torch.tensor([[[1.0, 0.0]]]), 2)
    assert torch.allclose(values[0, 0], maps[1, [0, 0, 1, 2, 3], 5:7, 1:].mean(dim=1).T.flatten(), atol=1e-5)


def test_toponet_with_traced_path_scores_only_connected_pairs():
    settings = ModelSettings(task="adjacency", head={"kind": "toponet", "path": "traced", "reach": 500})
    maps = torch.as_tensor(render_strokes(ENDS[:2]), dtype=torch.float32).expand(1, 2, -1, -1)
    edges = build_head(settings, 4, 8)(torch.zeros(1, 4, 25, 25), maps, [np.unique(ENDS.reshape(-1, 2), axis=0)])
    assert sorted(edges.pairs.tolist()) == [[0, 1], [0, 2], [1, 0], [2, 0]]
