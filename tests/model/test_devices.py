from pathlib import Path

import pytest

from visadj_plugin import InputError, extras, find_model
from visadj_plugin.model import devices

FIXTURES = Path(__file__).parent / "io" / "format_1"


@pytest.fixture(autouse=True)
def simulate_base_install_with_gpu(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    monkeypatch.setattr(devices, "_has_cuda_driver", lambda: True)


def test_resolve_device_auto_without_torch_returns_cpu():
    assert devices.resolve_device("auto") == "cpu"


@pytest.mark.parametrize(
    "call",
    [
        lambda: devices.resolve_device("cuda"),
        lambda: find_model(FIXTURES / "patched.ckpt"),
        lambda: find_model(FIXTURES / "model").load_model(),
    ],
    ids=["cuda", "checkpoint", "torch backend"],
)
def test_feature_that_requires_torch_names_train_extra(call):
    with pytest.raises(InputError, match=r"visadj-road\[train\]"):
        call()
