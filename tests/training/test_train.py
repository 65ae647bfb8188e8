"""Complete training runs."""

import csv
import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import yaml

import visadj_plugin
from tests.tiny import TINY
from visadj_plugin.errors import InputError
from visadj_plugin.training.data.model_labels import read_maps
from visadj_plugin.training.module import TrainingModule
from visadj_plugin.training.recipe import Recipe, merge_recipe_keys
from visadj_plugin.training.run_state import RunState

UNTUNED = TINY | {"tune_thresholds": False}
FINE_TUNING = {"batch_size": 1, "export": False, "tune_thresholds": False}


class SimulatedInterruptionError(Exception):
    pass


def interrupt_at(interrupted_step):
    def report_progress(step, step_count):
        if step == interrupted_step:
            raise SimulatedInterruptionError

    return report_progress


def read_logged_values(model_directory, name):
    files = sorted((model_directory / "training" / "csv").glob("*/metrics.csv"))
    return [float(row[name]) for file in files for row in csv.DictReader(file.read_text().splitlines()) if row[name]]


def read_checkpoint(model_directory):
    return torch.load(model_directory / "training" / "last.ckpt", weights_only=True)


@pytest.fixture(scope="module")
def trained_directory(town, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    visadj_plugin.train(town, directory, config=UNTUNED | {"steps": 6})
    return directory


def test_train_command_with_toponet_writes_a_model_that_extracts(visadj, town, tmp_path):
    (recipe_path := tmp_path / "recipe.yaml").write_text(yaml.safe_dump(UNTUNED))
    model = tmp_path / "model"
    assert visadj("train", town, "-o", model, "--config", recipe_path, "--graph-head", "toponet").exit_code == 0
    assert json.loads((model / "model.json").read_text())["head"]["kind"] == "toponet"
    assert np.isfinite(read_logged_values(model, "train_loss") + read_logged_values(model, "val_edge")).all()
    assert list((model / "training" / "tensorboard").rglob("events.*"))
    assert visadj("extract", town / "town.tif", "-o", tmp_path / "roads.gpkg", "--model", model).exit_code == 0

    second_result = visadj("train", town, "-o", model, "--config", recipe_path)
    assert second_result.exit_code == 2
    assert "--resume" in second_result.stderr


def test_train_on_one_scene_overfits_it(town, tmp_path):
    augmentation = {"turn": 0, "colour": 0, "artefacts": 0, "occlusion": 0}
    keys = {"steps": 200, "validate_every": 200, "learning_rate": 0.01, "encoder_learning_rate": 0.004}
    recipe = TINY | keys | {"augmentation": augmentation, "max_validation_pixels": 1}
    model = visadj_plugin.train(town, tmp_path / "model", config=recipe)
    roads = visadj_plugin.extract_roads(town / "town.tif", model=model)
    assert visadj_plugin.length_f1(visadj_plugin.read_network(town / "town.geojson"), roads) > 0.9


def test_train_resumed_with_a_loader_worker_equals_an_uninterrupted_run(town, trained_directory, tmp_path):
    with pytest.raises(SimulatedInterruptionError):
        visadj_plugin.train(town, tmp_path, config=UNTUNED | {"steps": 6}, progress=interrupt_at(3))
    steps = []
    visadj_plugin.train(
        town, tmp_path, config={"loader_workers": 1}, resume=True, progress=lambda step, _: steps.append(step)
    )
    assert steps == [3, 4, 5, 6]
    assert visadj_plugin.find_model(tmp_path).digest == visadj_plugin.find_model(trained_directory).digest


def test_train_resume_on_other_data_raises(town, trained_directory):
    with pytest.raises(InputError, match="other images or labels"):
        visadj_plugin.train(town, trained_directory, resume=True, bands=(3, 2, 1))


def test_train_interrupted_overwrite_does_not_resume_the_previous_run(town, trained_directory, tmp_path):
    directory = shutil.copytree(trained_directory, tmp_path / "model")
    with pytest.raises(SimulatedInterruptionError):
        visadj_plugin.train(town, directory, config=UNTUNED, overwrite=True, progress=interrupt_at(1))
    with pytest.raises(InputError, match="belongs to the previous run"):
        visadj_plugin.train(town, directory, resume=True)
    assert visadj_plugin.find_model(directory).digest == visadj_plugin.find_model(trained_directory).digest


def test_train_time_limit_ends_the_run_and_a_resume_takes_no_further_step(town, tmp_path):
    recipe = UNTUNED | {"steps": 10**6, "validate_every": 10**5, "batch_size": 64}
    recipe = merge_recipe_keys(recipe, {"model": {"window": 64, "head": {"kind": "skeleton"}}})
    model = visadj_plugin.train(town, tmp_path, config=recipe, max_minutes=1e-6)
    assert read_checkpoint(tmp_path)["global_step"] == 2
    assert visadj_plugin.train(town, tmp_path, resume=True).digest == model.digest
    assert visadj_plugin.train(town, tmp_path, resume=True, max_minutes=1e-6).digest == model.digest


@pytest.mark.parametrize(("elapsed_seconds", "expected"), [(0, 900), (1, 900), (30, 200), (70, 100)])
def test_estimate_step_count_extrapolates_to_the_time_limit(monkeypatch, elapsed_seconds, expected):
    monkeypatch.setattr(TrainingModule, "global_step", 100)
    state = RunState(time_limit=60, elapsed_seconds=elapsed_seconds)
    assert TrainingModule(torch.nn.Identity(), Recipe(steps=900), state).estimate_step_count() == expected


@pytest.mark.parametrize("name", ["model.safetensors", "onnx.safetensors", "model.json"])
def test_train_without_overwrite_keeps_foreign_model_files(town, tmp_path, name):
    (tmp_path / name).write_text("user data")
    with pytest.raises(InputError, match=name):
        visadj_plugin.train(town, tmp_path, config=UNTUNED)
    assert (tmp_path / name).read_text() == "user data"


def test_train_failure_with_a_relative_output_removes_only_new_directories(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "notes.txt").write_text("user data")
    with pytest.raises(InputError, match="missing"):
        visadj_plugin.train(tmp_path / "missing", tmp_path / "runs" / ".." / "project")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["notes.txt", "project"]


def test_train_with_overwrite_refuses_to_replace_its_init_model(town, trained_directory):
    with pytest.raises(InputError, match="input"):
        visadj_plugin.train(town, trained_directory, init=trained_directory, overwrite=True)


def test_train_head_only_freezes_encoder_and_decoder(town, tmp_path):
    recipe = FINE_TUNING | {"parts": "head", "steps": 2, "validate_every": 2}
    before = visadj_plugin.find_model().load_model().state_dict()
    after = visadj_plugin.train(town, tmp_path, config=recipe, init="starter").load_model().state_dict()
    assert {key.split(".")[0] for key in before if not torch.equal(before[key], after[key])} == {"head"}


def test_train_adds_attributes_to_a_model_without_changing_its_maps(town, trained_directory, tmp_path):
    recipe = FINE_TUNING | {"parts": "head-and-attributes", "steps": 1, "learning_rate": 1e-9}
    recipe["model"] = {"decoder": {"attributes": True}}
    before = visadj_plugin.find_model(trained_directory).load_model().state_dict()
    after = visadj_plugin.train(town, tmp_path, config=recipe, init=trained_directory).load_model().state_dict()
    assert {key.split(".")[1] for key in after.keys() - before.keys()} == {"attributes"}
    for key, expected in before.items():
        torch.testing.assert_close(after[key][tuple(map(slice, expected.shape))], expected)


def test_fine_tuning_that_raises_the_loss_keeps_the_smallest_interpolation(town, tmp_path):
    recipe = FINE_TUNING | {"steps": 3, "validate_every": 3, "learning_rate": 0.03}
    before = visadj_plugin.find_model().load_model().decoder.maps.weight
    after = visadj_plugin.train(town, tmp_path, config=recipe, init="starter").load_model().decoder.maps.weight
    tuned = read_checkpoint(tmp_path)["state_dict"]["model.decoder.maps.weight"]
    torch.testing.assert_close(after, before.lerp(tuned, 0.25))


def test_train_ddp_keeps_equal_weights_when_one_rank_has_no_road(town, tmp_path):
    script = """
        import json, os, sys, torch
        import visadj_plugin
        from visadj_plugin.training.data.batches import BatchSource
        from visadj_plugin.training.road_module import RoadTrainingModule

        town, directory, recipe = sys.argv[1:]
        if "LOCAL_RANK" in os.environ:
            build_batch = BatchSource.build_batch
            BatchSource.build_batch = lambda self, crops, blocks: build_batch(self, crops, 0 * blocks)
        RoadTrainingModule.on_train_end = lambda self: torch.save(
            dict(self.named_parameters()), f"{directory}/{self.global_rank}.pt"
        )
        visadj_plugin.train(town, f"{directory}/model", config=json.loads(recipe), device="cpu")
    """
    (tmp_path / "run.py").write_text(textwrap.dedent(script))
    recipe = json.dumps(UNTUNED | {"devices": 2})
    subprocess.run([sys.executable, tmp_path / "run.py", town, tmp_path, recipe], check=True, timeout=600)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert all(first[key].isfinite().all() and torch.equal(first[key], second[key]) for key in first)
    assert (tmp_path / "model" / "model.json").exists()


def test_label_command_writes_the_starter_maps_on_the_true_roads(visadj, town, tmp_path):
    assert visadj("label", town / "town.tif", "-o", tmp_path).exit_code == 0
    (image_path,) = (tmp_path / "images").iterdir()
    height, width = cv2.imread(image_path).shape[:2]
    road_map = read_maps(tmp_path / "maps" / image_path.name, height, width)[..., 1]
    roads = visadj_plugin.extract_roads(town / "town.tif")
    x, y = (roads.graph.segments.mean(axis=1) * width / roads.frame.width).astype(int).clip(0, width - 1).T
    assert np.median(road_map[y, x]) > 150 and np.median(road_map) < 20
    assert visadj("label", town / "town.tif", "-o", tmp_path).exit_code == 2
    assert visadj("label", tmp_path / "images", "-o", tmp_path, "--overwrite").exit_code == 2


def test_starter_recipe_at_a_small_size_runs_every_stage_and_resumes(town, tmp_path):
    for subdirectory, shape in (("images", (150, 140, 3)), ("maps", (150, 280))):
        (tmp_path / "soft" / subdirectory).mkdir(parents=True)
        pixels = np.random.default_rng(0).integers(0, 60, shape, np.uint8)
        cv2.imwrite(tmp_path / "soft" / subdirectory / "tile.png", pixels)
    recipe = yaml.safe_load((Path(__file__).parents[2] / "configs" / "starter.yaml").read_text())
    small = {"steps": 2, "batch_size": 2, "validate_every": 2, "compile": False, "loader_workers": 0, "exclude": []}
    small |= {"encoder_weights": None, "export": False, "max_validation_pixels": 1, "model": {"window": 64}}
    recipe["stages"] = [merge_recipe_keys(stage, small) for stage in recipe["stages"]]
    recipe["stages"][0]["model"]["encoder"]["name"] = "dinov2-s"
    recipe["stages"][3]["teacher"] = "teacher"
    data, output = [town, tmp_path / "soft"], tmp_path / "model"
    stages = output / "training" / "stages"
    model = visadj_plugin.train(data, output, config=recipe)
    assert model.settings.head.kind == "visadj"
    assert cv2.imread(next((stages / "labels" / "maps").iterdir())).shape[:2] == (150, 4 * 140)
    assert read_logged_values(stages / "student", "val_teacher_features")
    student_weight, final_weight = (
        visadj_plugin.find_model(path).load_model().decoder.maps.weight for path in (stages / "student", output)
    )
    assert torch.equal(student_weight, final_weight)
    assert visadj_plugin.train(data, output, config=recipe, resume=True).digest == model.digest
