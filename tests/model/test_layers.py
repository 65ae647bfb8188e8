import pytest
import torch
from torch.nn import functional

from visadj_plugin.model.layers import sample_bilinear, sample_maps


@pytest.mark.parametrize("seed", range(3))
def test_bilinear_samples_and_their_gradients_match_grid_sample(seed):
    generator = torch.Generator().manual_seed(seed)
    maps = torch.rand(2, 3, 12, 20, generator=generator)
    size = torch.tensor([20, 12])
    points = ((1.4 * torch.rand(2, 50, 2, generator=generator) - 0.2) * size).requires_grad_()
    batch_index = torch.arange(2)[:, None]
    expected = functional.grid_sample(maps, 2 * points[:, None] / size - 1, "bilinear", "border", False)[:, :2, 0]
    from_maps = sample_maps(maps, *points.unbind(-1), batch_index).transpose(0, 1)
    from_grid = sample_bilinear(maps.permute(0, 2, 3, 1), 4 * points, batch_index, 4).transpose(1, 2)[:, :2]
    (expected_gradient,) = torch.autograd.grad(expected.sum(), points)
    for actual in (from_maps, from_grid):
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(torch.autograd.grad(actual.sum(), points)[0], expected_gradient)
