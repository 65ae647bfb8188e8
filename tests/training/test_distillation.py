"""Training with a teacher."""

import pytest
import torch

import visadj_plugin
from tests.tiny import TINY
from tests.training.test_train import (
    FINE_TUNING,
    SimulatedInterruptionError,
    interrupt_at,
    read_checkpoint,
    read_logged_values,
)
from visadj_plugin.errors import InputError
from visadj_plugin.training.distillation import compute_feature_loss
from visadj_plugin.training.recipe import merge_recipe_keys

STUDENT = merge_recipe_keys(
    TINY, {"teacher": "starter", "tune_thresholds": False, "model": {"window": 256, "head": {"kind": "skeleton"}}}
)


def test_compute_feature_loss_is_the_unexplained_fraction_of_the_variance():
    targets = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    targets = targets - targets.mean(dim=(0, 2, 3), keepdim=True)
    standardized = targets / targets.square().mean().sqrt()
    assert compute_feature_loss(standardized, 40 * targets + 7) == pytest.approx(0, abs=1e-6)
    assert compute_feature_loss(standardized / 2, targets) == pytest.approx(0.25, abs=1e-4)
    assert compute_feature_loss(torch.zeros(2, 3, 4, 4), targets) == pytest.approx(1, abs=1e-4)


def test_train_with_a_teacher_lowers_the_feature_loss(town, tmp_path):
    recipe = FINE_TUNING | {"teacher": "starter", "steps": 10, "learning_rate": 0.003, "interpolate_weights": False}
    visadj_plugin.train(town, tmp_path, config=recipe, init="starter", graph_head="skeleton")
    assert read_logged_values(tmp_path, "train_teacher_features")[-1] < 0.9  # it starts at 1


def test_train_with_a_teacher_resumes_exactly_and_does_not_store_it(town, tmp_path):
    model = visadj_plugin.train(town, tmp_path / "whole", config=STUDENT)
    extra_keys = [key for key in read_checkpoint(tmp_path / "whole")["state_dict"] if not key.startswith("model.")]
    assert len(extra_keys) == 4 and all("projections" in key for key in extra_keys)

    with pytest.raises(SimulatedInterruptionError):
        visadj_plugin.train(town, tmp_path / "resumed", config=STUDENT, progress=interrupt_at(3))
    assert visadj_plugin.train(town, tmp_path / "resumed", resume=True).digest == model.digest


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": {"resolution": 0.5}}, "has resolution=1.0, but model has 0.5"),
        ({"teacher": "starter-drawings"}, "is a model for graph drawings"),
        ({"model": {"task": "adjacency"}}, "requires parts='all' and model.task='roads'"),
    ],
)
def test_train_with_an_unsuitable_teacher_names_the_cause(town, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        visadj_plugin.train(town, tmp_path / "model", config=merge_recipe_keys(STUDENT, keys))
