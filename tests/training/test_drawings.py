import io
import zipfile
from itertools import islice

import cv2
import networkx as nx
import numpy as np
import pytest
import torch

from visadj_plugin import InputError, find_model, read_adjacency, train
from visadj_plugin.graph.core import build_graph_from_lines
from visadj_plugin.graph.pickles import write_pickle
from visadj_plugin.training.drawings import replay
from visadj_plugin.training.drawings.matrices import read_matrices, split_matrices
from visadj_plugin.training.drawings.paper_style import draw_benchmark_sample, draw_paper_style
from visadj_plugin.training.drawings.patches import read_patches
from visadj_plugin.training.drawings.synthesis import DrawingGenerator, zoom_close_nodes
from visadj_plugin.training.recipe import read_recipe

MATRICES = [nx.to_numpy_array(nx.gnm_random_graph(5 + n % 4, 7, seed=n)) > 0 for n in range(12)]
SHORT_RECIPE = {
    "export": False,
    "steps": 2,
    "batch_size": 2,
    "validate_every": 2,
    "pictures": {"fresh": 1, "validation": 2, "crop": 64},
}
PATCH_RECIPE = SHORT_RECIPE | {
    "model": {
        "task": "adjacency",
        "window": 64,
        "normalisation": "8-bit",
        "encoder": {"name": "narrow"},
        "nodes": {"along_roads": False},
    },
    "labels": {"radius": 4},
}
LINES = [[(0, 40), (30, 40), (127, 40)], [(30, 40), (30, 127)]]


class SimulatedInterruptionError(Exception):
    pass


@pytest.fixture
def archive(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "graphs.zip", "w") as file:
        for index, matrix in enumerate(MATRICES):
            np.save(content := io.BytesIO(), matrix.astype(np.int32))
            file.writestr(f"graphs/{index:02}.npy", content.getvalue())
        file.writestr("__MACOSX/graphs/._00.npy", b"resource fork")
    return path


@pytest.fixture
def tiles(tmp_path):
    """A T of lines, labelled by a mask for training and by a graph for validation."""
    mask = cv2.polylines(np.zeros((128, 128), np.uint8), [np.array(line) for line in LINES], False, (255,), 2)
    for part in ("train/images", "train/labels", "val/images", "val/graphs"):
        (tmp_path / "tiles" / part).mkdir(parents=True)
        if part != "val/graphs":
            cv2.imwrite(str(tmp_path / "tiles" / part / "t.png"), mask)
    write_pickle(
        build_graph_from_lines(LINES).transform_nodes(lambda points: points + 0.5), tmp_path / "tiles/val/graphs/t.p"
    )
    return tmp_path / "tiles"


def test_read_matrices_sorts_by_name_and_split_is_deterministic(archive):
    assert all(map(np.array_equal, read_matrices(archive), MATRICES))
    splits = split_matrices(list(range(3947)))
    assert [len(part) for part in splits.values()] == [2763, 395, 789]
    assert sorted(sum(splits.values(), [])) == list(range(3947))  # noqa: RUF017
    assert splits["test"][:3] == [288, 3716, 3286]


@pytest.mark.parametrize("content", [np.zeros((3, 4)), np.zeros((61, 61)), np.array([[print]])])
def test_read_matrices_invalid_array_raises_input_error(tmp_path, content):
    np.save(tmp_path / "odd.npy", content)
    with pytest.raises(InputError, match=r"odd\.npy: is not a square matrix"):
        read_matrices(tmp_path)


def test_benchmark_sample_has_paper_colors_and_extent():
    sample = draw_benchmark_sample(MATRICES[0], 0)
    assert {tuple(color) for color in sample.image.reshape(-1, 3)[::7].tolist()} == {
        (255, 255, 255),
        (0, 0, 255),
        (255, 0, 0),
    }
    assert np.ptp(sample.truth.nodes, axis=0).max() == 512 - 17
    assert np.array_equal(sample.image, draw_benchmark_sample(MATRICES[0], 0).image)


def test_generator_labels_align_with_foreground():
    for sample in islice(DrawingGenerator(MATRICES, 0.1, 0.15).iter_samples(np.random.default_rng(0)), 40):
        x, y = sample.truth.nodes.astype(int).T
        assert (sample.strokes[y, x] >= 100).all()
        foreground = 255 - sample.image.min(axis=2)
        if (is_stroke := sample.strokes == 255).any():
            assert foreground[is_stroke].mean() > 5 + foreground[sample.strokes == 0].mean()


def test_zoom_close_nodes_keeps_labels_on_nodes_and_edges():
    grid = nx.grid_2d_graph(20, 3)
    sample = draw_paper_style(nx.to_numpy_array(grid) > 0, np.array(grid, float))
    zoomed = zoom_close_nodes(sample, np.random.default_rng(2))
    assert zoomed.image.shape == sample.image.shape and zoomed.radius == 2 * sample.radius
    assert 0 < len(zoomed.truth.edges) < len(sample.truth.edges)
    for points, color in ((zoomed.truth.nodes, (255, 0, 0)), (zoomed.truth.segments.mean(axis=1), (0, 0, 255))):
        x, y = points.astype(int).T
        assert (zoomed.image[y, x] == color).all()


def test_train_with_peak_loss_logs_it(archive, tmp_path):
    config = SHORT_RECIPE | {"model": {"head": {"kind": "skeleton"}}, "losses": {"peak": 1}}
    train(archive, tmp_path, config=config, init="starter-drawings")
    (log_path,) = tmp_path.rglob("metrics.csv")
    assert 0 < np.nanmax(np.genfromtxt(log_path, delimiter=",", names=True)["val_peak"]) < 1


@pytest.mark.parametrize("split", ["train", "val"])
def test_crop_patch_has_nodes_at_junctions_and_boundary_crossings(tiles, split):
    patches = read_patches(tiles / split, read_recipe(PATCH_RECIPE))
    truth = patches.crop_patch(patches.tiles[0], 10, 20).truth
    assert sorted(truth.degrees) == [1, 1, 1, 3]
    assert truth.nodes[truth.degrees == 3][0] == pytest.approx((20.5, 20.5), abs=1)
    for sample in islice(patches.iter_samples(np.random.default_rng(0)), 30):
        x, y = sample.truth.nodes.astype(int).T
        assert sample.image[y, x].all()


def test_train_head_only_freezes_segmentation(archive, tmp_path):
    model = train(archive, tmp_path / "model", config=SHORT_RECIPE | {"parts": "head"}, init="starter-drawings")
    initial_state, trained_state = (
        find_model("starter-drawings").load_model().state_dict(),
        model.load_model().state_dict(),
    )
    updated_keys = [key for key in initial_state if not torch.equal(initial_state[key], trained_state[key])]
    assert {key.split(".")[0] for key in updated_keys} == {"head"}
    assert len(read_adjacency(draw_benchmark_sample(MATRICES[0], 0).image, model=model).nodes) == 5


def test_train_resume_after_interruption_matches_uninterrupted_weights(tiles, tmp_path, monkeypatch):
    def interrupt_step_8(step, step_count):
        if step == 8:
            raise SimulatedInterruptionError

    monkeypatch.setattr(replay, "_BLOCK_STEPS", 2)
    config = PATCH_RECIPE | {"steps": 9, "validate_every": 7, "labels": {"radius": 4, "teacher_forcing": 1}}
    config["pictures"] = {"fresh": 1, "memory": 4, "validation": 1}
    expected = train(tiles, tmp_path / "expected", config=config)
    with pytest.raises(SimulatedInterruptionError):
        train(tiles, tmp_path / "resumed", config=config, progress=interrupt_step_8)
    resumed = train(tiles, tmp_path / "resumed", resume=True)
    torch.testing.assert_close(resumed.load_model().state_dict(), expected.load_model().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("head", ["toponet", "sat2graph", "any2graph", "rngdet"])
def test_train_on_patches_saves_usable_model(tiles, tmp_path, head):
    model = train(tiles, tmp_path / "model", config=PATCH_RECIPE, graph_head=head)
    assert (model.settings.task, model.settings.head.kind) == ("adjacency", head)
    assert (read_adjacency(np.zeros((70, 100), np.uint8), model=model).nodes < (100, 70)).all()
    with pytest.raises(InputError, match="does not rescale"):
        read_adjacency(np.zeros((70, 2000), np.uint8), model=model)


def test_train_mismatched_dataset_raises_input_error(archive, tiles, tmp_path):
    with pytest.raises(InputError, match="drawn at 512 px"):
        train(archive, tmp_path / "model", config=PATCH_RECIPE)
    (tiles / "train/labels/t.png").unlink()
    with pytest.raises(InputError, match=r"t\.png: has no label"):
        train(tiles, tmp_path / "model", config=PATCH_RECIPE)
    assert not (tmp_path / "model").exists()
