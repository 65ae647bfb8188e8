import numpy as np
import pytest
import torch

from visadj_plugin.model.heads.candidates import index_edges
from visadj_plugin.model.heads.visadj.linegt import LineGT


def compute_dense_reference(model, tokens, direction, pairs):
    """Compute attention among all edges, masked to those that share a node."""
    adjacent = pairs[:, None, :, None] == pairs[None, :, None, :]
    outward = torch.stack([direction, -direction], dim=1)
    cosines = (torch.einsum("aix,bjx->abij", outward, outward) * adjacent).sum(dim=(2, 3)) / adjacent.sum(
        dim=(2, 3)
    ).clamp(1)
    for norm, layer, ffn in zip(model.norms, model.attention, model.ffn, strict=True):
        query, key, value = layer.qkv(norm(tokens)).unflatten(1, (3, layer.heads, -1)).permute(1, 2, 0, 3)
        scores = query @ key.transpose(1, 2) / query.shape[2] ** 0.5
        if layer.angle is not None:
            scores = scores + layer.angle[:, None, None] * cosines
        weights = scores.masked_fill(~adjacent.any(dim=(2, 3)), -torch.inf).softmax(dim=2)
        tokens = tokens + layer.out((weights @ value).transpose(0, 1).flatten(1))
        tokens = tokens + ffn(tokens)
    return tokens


@pytest.mark.parametrize("angles", [False, True])
@pytest.mark.parametrize(("node_count", "density"), [(2, 1.0), (6, 1.0), (14, 0.3), (30, 0.04)])
def test_linegt_matches_dense_masked_attention_in_values_and_gradients(node_count, density, angles):
    torch.manual_seed(node_count)
    pairs = np.argwhere(np.triu(np.random.default_rng(node_count).random((node_count, node_count)) < density, 1))
    model = LineGT(16, 4, 3, use_angles=angles)
    tokens = torch.randn(len(pairs), 16, requires_grad=True)
    direction = torch.nn.functional.normalize(torch.randn(len(pairs), 2))
    pairs, *index = map(torch.as_tensor, index_edges(pairs, node_count))
    sparse, dense = model(tokens, direction, *index), compute_dense_reference(model, tokens, direction, pairs)
    torch.testing.assert_close(sparse, dense, atol=1e-5, rtol=1e-4)
    inputs, output_gradient = [tokens, *model.parameters()], torch.randn_like(sparse)
    gradients = (torch.autograd.grad(output, inputs, output_gradient) for output in (sparse, dense))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
