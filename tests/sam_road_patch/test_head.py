import numpy as np
import pytest
import torch

from sam_road_patch.head import VisAdjTopoNet
from visadj_plugin.graph.core import Graph, build_graph_from_lines
from visadj_plugin.model.settings import HeadSettings


def make_dense_inputs(batch_size):
    torch.manual_seed(0)
    return torch.randn(batch_size, 256, 8, 8), torch.rand(batch_size, 2, 128, 128)


def collect_pairs(predictions, batch_index, mask):
    return set(map(tuple, predictions.pairs[batch_index][mask[batch_index]].tolist()))


def test_head_learns_true_edge_beyond_16_nearest_neighbors():
    # The true edge is 56 px long, and each endpoint has 17 nearer nodes.
    angles = np.linspace(0.6, 1.4, 17) * np.pi
    distractors = np.column_stack([np.cos(angles), np.sin(angles)]) * np.linspace(14, 30, 17)[:, None]
    points = np.concatenate([[(36, 64), (92, 64)], np.add((36, 64), distractors), np.subtract((92, 64), distractors)])
    nearest = np.argsort(np.linalg.norm(points[:2, None] - points, axis=2), axis=1)[:, 1:17]
    assert 1 not in nearest[0] and 0 not in nearest[1]

    inputs, truths = (*make_dense_inputs(1), torch.tensor(points)[None]), [build_graph_from_lines([points[:2]])]
    head = VisAdjTopoNet(128, HeadSettings(neighbours=4, pool=24, reach=64))
    untrained = head(*inputs)
    assert (0, 1) not in collect_pairs(untrained, 0, untrained.valid)
    optimizer = torch.optim.Adam(head.parameters(), 3e-3)
    for _ in range(40):
        optimizer.zero_grad()
        head(*inputs, truths=truths).losses["total"].backward()
        optimizer.step()
    predictions = head.eval()(*inputs)
    assert collect_pairs(predictions, 0, predictions.valid & (predictions.scores[..., 0] > 0.5)) == {(0, 1), (1, 0)}


def test_head_pads_outputs_and_labels_connected_pairs():
    points = torch.tensor([[(10, 10), (30, 10), (50, 10), (30, 40)], [(20, 0), (0, 0), (0, 0), (0, 0)]])
    pairs, valid = torch.tensor([0, 1]).expand(2, 1, 1, 2), torch.ones(2, 1, 1, dtype=torch.bool)
    truths = [build_graph_from_lines([[(10, 10), (50, 10)]]), build_graph_from_lines([[(0, 0), (20, 0)]])]
    predictions = VisAdjTopoNet(128, HeadSettings(neighbours=3)).eval()(
        *make_dense_inputs(2), points, pairs, valid, truths
    )
    assert predictions.logits.shape == predictions.scores.shape == (2, 4, 3, 1) and predictions.pairs.shape == (
        2,
        4,
        3,
        2,
    )
    assert len(collect_pairs(predictions, 0, predictions.valid)) == 12
    assert collect_pairs(predictions, 0, predictions.connected) == {(0, 1), (1, 0), (1, 2), (2, 1)}
    # The node at (0, 0) is valid, because a pair references it. The two after it are padding.
    assert (
        collect_pairs(predictions, 1, predictions.valid)
        == collect_pairs(predictions, 1, predictions.connected)
        == {(0, 1), (1, 0)}
    )
    scores = torch.zeros(4, 4).index_put(tuple(predictions.pairs[0].flatten(0, 1).T), predictions.scores[0].flatten())
    assert torch.equal(scores, scores.T)


@pytest.mark.parametrize("points", [[(0, 0)], [(5, 5)], [(5, 5), (120, 120)]])
def test_head_batch_without_pairs_has_zero_gradient(points):
    head = VisAdjTopoNet(128)
    predictions = head(*make_dense_inputs(1), torch.tensor([points]), truths=[Graph()])
    predictions.losses["total"].backward()
    assert not predictions.valid.any() and all((weight.grad == 0).all() for weight in head.parameters())
