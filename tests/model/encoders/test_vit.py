import pytest
import torch
from segment_anything.modeling import ImageEncoderViT

from visadj_plugin.model.encoders.vit import encode_image


@pytest.mark.parametrize("grid_size", [4, 14, 16, 32])
def test_encode_image_matches_padded_vit_in_values_and_gradients(grid_size):
    torch.manual_seed(0)
    size = {"embed_dim": 16, "depth": 2, "num_heads": 2, "out_chans": 8}
    vit = ImageEncoderViT(16 * grid_size, **size, use_rel_pos=True, window_size=14, global_attn_indexes=(1,)).double()
    for weight in vit.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    image, output_gradient = (
        torch.randn(2, 3, 16 * grid_size, 16 * grid_size).double(),
        torch.randn(8, grid_size, grid_size),
    )
    actual, expected = (
        (output, *torch.autograd.grad((output * output_gradient).sum(), list(vit.parameters())))
        for output in (encode_image(vit, image), vit(image))
    )
    torch.testing.assert_close(actual, expected)
