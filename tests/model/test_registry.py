import pytest
import torch
from pydantic import ValidationError

from visadj_plugin import find_model
from visadj_plugin.model import registry
from visadj_plugin.model.io.serialization import save_model
from visadj_plugin.model.network import RoadModel
from visadj_plugin.model.settings import ModelSettings

ENCODER_SOURCE = """
from torch import nn
from visadj_plugin.model.encoders.base import Encoder

class PatchEncoder(Encoder):
    strides, widths, pretrained = (16,), (8,), ""

    def __init__(self, name, window_size):
        super().__init__()
        self.backbone = nn.Conv2d(3, 8, 16, stride=16)

    def forward(self, image):
        return [self.backbone(image)]
"""


def test_register_encoder_with_one_new_file_builds_saves_and_loads_model(tmp_path, monkeypatch, request):
    (tmp_path / "patch_encoder.py").write_text(ENCODER_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    registry.register_encoder("patch", "patch_encoder:PatchEncoder")
    request.addfinalizer(lambda: registry.ENCODERS.pop("patch"))
    model = RoadModel(ModelSettings(encoder={"name": "patch"})).eval()
    save_model(model, tmp_path / "model")
    image = 255 * torch.rand(1, 64, 64, 3)
    logits = find_model(tmp_path / "model").load_model()(image)[0]
    assert logits.shape == (1, 2, 64, 64)
    torch.testing.assert_close(logits, model(image)[0])


@pytest.mark.parametrize("settings", [{"encoder": {"name": "vgg"}}, {"head": {"kind": "vgg"}}])
def test_model_settings_reject_unregistered_name(settings):
    with pytest.raises(ValidationError, match="'vgg' is not one of"):
        ModelSettings.model_validate(settings)
