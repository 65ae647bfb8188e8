import torch

from visadj_plugin.model.heads.visadj.edge_features import _apply_single_head_layer
from visadj_plugin.model.layers import build_transformer


def test_single_head_layer_matches_torch_transformer_layer():
    torch.manual_seed(0)
    (layer,) = build_transformer(8, 1, 1).double()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)  # the attention's biases start at zero
    tokens = torch.randn(5, 9, 8, dtype=torch.float64)
    torch.testing.assert_close(_apply_single_head_layer(layer, tokens), layer(tokens))
