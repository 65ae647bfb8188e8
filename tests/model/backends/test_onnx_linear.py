import torch

from visadj_plugin.model.backends.onnx_linear import OnnxLinearMode


def test_onnx_linear_mode_matches_torch_with_and_without_bias():
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.GELU(), torch.nn.Linear(5, 4, bias=False))
    inputs = torch.randn(6, 2, 3).permute(1, 2, 0)
    with torch.inference_mode(), OnnxLinearMode():
        actual = layers(inputs)
    torch.testing.assert_close(actual, layers(inputs))


def test_onnx_linear_mode_in_int8_approximates_torch():
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(64, 48), torch.nn.GELU(), torch.nn.Linear(48, 32))
    inputs = torch.randn(2, 9, 64)
    with torch.inference_mode(), (mode := OnnxLinearMode(int8=True)):
        first, second = layers(inputs), layers(inputs)
    assert 1e-4 < (first - layers(inputs)).norm() / first.norm() < 0.03
    assert torch.equal(first, second) and mode.get_int8_session.cache_info().currsize == 2
