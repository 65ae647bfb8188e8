import pytest
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn
from torch.utils.data import DataLoader

from sam_road_patch.runtime.models import CompatibilityMixin
from tests.sam_road_patch.helpers import HEADS


class PairTransformer(LightningModule):
    """Applies a transformer to padded rows of pairs, which PyTorch converts to nested tensors in evaluation."""

    def __init__(self):
        super().__init__()
        self.projection = nn.Linear(4, 8)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)

    def validation_step(self, batch, batch_index):
        self.tokens = self.encoder(self.projection(batch["features"]), src_key_padding_mask=~batch["valid"])


class PatchedPairTransformer(CompatibilityMixin, PairTransformer):
    logs_images = False


def test_padded_transformer_validates_in_bfloat16_as_in_float32():
    torch.manual_seed(0)
    model, tokens = PatchedPairTransformer(), []
    batch = {"features": torch.randn(2, 3, 4), "valid": torch.tensor([[True, True, False], [True, False, False]])}
    loader = DataLoader([batch], batch_size=None)
    for precision in ("32-true", "bf16-mixed"):
        Trainer(accelerator="cpu", precision=precision, barebones=True).validate(model, loader, verbose=False)
        tokens.append(model.tokens[batch["valid"]].float())
    torch.testing.assert_close(*tokens, rtol=0, atol=0.05)


@pytest.mark.parametrize("head", HEADS)
def test_train_in_bfloat16_keeps_weights_finite(scripts, head):
    arguments = ("--graph-head", head, "--precision", "bf16-mixed", "--steps", 1)
    net = scripts("train.py", *arguments, BATCH_SIZE=1, PATCH_SIZE=128, DETECTED_NODE_FRACTION=1)["net"]
    assert all(weight.isfinite().all() for weight in net.parameters())
