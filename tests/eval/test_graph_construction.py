import gzip
import json

import numpy as np
import pytest
import timm
import torch
from click.testing import CliRunner

from eval.graph_construction import __main__ as one_cell
from eval.graph_construction import all_cells, features, protocol, store
from eval.graph_construction.data import DEBIAN_DATA_DIRECTORY, read_split
from eval.graph_construction.graphs import Cell, Graphs, build_graphs
from eval.graph_construction.network import Gcn, GcnLayer, normalize_adjacency
from eval.graph_construction.nodes import NODES, find_nodes

SIFT = ("--nodes", "grid", "--features", "sift")


def encode_idx(array):
    return np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes() + array.astype(np.uint8).tobytes()


def generate_bar_images(count, seed=0):
    """Return horizontal (class 0) and vertical (class 1) bars, sorted by class."""
    rng, labels = np.random.default_rng(seed), np.arange(count) * 2 // count
    images = rng.integers(0, 30, (count, 28, 28), np.uint8)
    for image, label, offset in zip(images, labels, rng.integers(4, 20, count), strict=True):
        (image.T if label else image)[offset : offset + 4, 4:24] = 255
    return images, labels


@pytest.fixture
def data_directory(tmp_path):
    for name, (images, labels) in {"train": generate_bar_images(60), "t10k": generate_bar_images(20, seed=1)}.items():
        (tmp_path / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(encode_idx(images)))
        (tmp_path / f"{name}-labels.idx1-ubyte").write_bytes(encode_idx(labels))
    return tmp_path


@pytest.fixture
def require_fashion_mnist(request):
    if not DEBIAN_DATA_DIRECTORY.is_dir():
        abort_test = pytest.fail if request.config.getoption("--require-programs") else pytest.skip
        abort_test("dataset-fashion-mnist is not installed")


def invoke_cli(module, *arguments):
    return CliRunner().invoke(module.main, list(map(str, arguments)), catch_exceptions=False)


def test_read_split_with_limit_samples_sorted_file_uniformly(data_directory):
    images, labels = read_split(data_directory, "train", 20)
    assert len(images) == 20 and 5 <= labels.sum() <= 15
    assert (((images == 255).sum(axis=1).max(axis=1) == 20) == labels).all()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "contains no train-images"),
        (b"", "truncated"),
        (b"<html>Not found, sorry</html>", "not an IDX file"),
        (gzip.compress(encode_idx(generate_bar_images(60)[0]))[:-50], "truncated"),
        (encode_idx(generate_bar_images(60)[0])[:-1], "truncated"),
        (encode_idx(generate_bar_images(58)[0]), "58 images and 60 labels"),
        (encode_idx(np.zeros((60, 32, 32))), "32 x 32"),
    ],
    ids=["absent", "empty", "web page", "truncated gzip", "truncated", "count", "size"],
)
def test_invalid_idx_file_exits_2_with_path_and_cause(data_directory, content, cause):
    path = data_directory / "train-images-idx3-ubyte.gz"
    path.unlink() if content is None else path.write_bytes(content)
    result = invoke_cli(one_cell, *SIFT, "--data", data_directory)
    assert result.exit_code == 2 and cause in result.stderr and str(data_directory) in result.stderr


def test_limit_below_fold_count_exits_2(data_directory):
    result = invoke_cli(one_cell, *SIFT, "--data", data_directory, "--limit", 4)
    assert result.exit_code == 2 and "Increase --limit" in result.stderr


def test_harris_nodes_match_rectangle_corners():
    image = np.zeros((1, 28, 28), np.uint8)
    image[0, 4:12, 8:26] = 255
    strongest = find_nodes(image, "harris")[0, :4]
    for corner in [(8, 4), (26, 4), (8, 12), (26, 12)]:
        assert np.abs(strongest - corner).max(axis=1).min() < 1


@pytest.mark.parametrize("nodes", NODES)
def test_build_graphs_returns_tree_for_blank_and_noise_images(nodes):
    images = np.stack([np.zeros((28, 28)), np.random.default_rng(0).integers(0, 256, (28, 28))]).astype(np.uint8)
    x, adjacency, node_mask = build_graphs(images, Cell(nodes, "sift", "mst"), 112)
    assert x.shape == (2, 50, 130) and x.isfinite().all() and node_mask.any(dim=1).all()
    assert (adjacency.sum(dim=(1, 2)) == 2 * (node_mask.sum(dim=1) - 1)).all()


def test_node_features_sample_cached_feature_map_at_node_position(monkeypatch, tmp_path):
    monkeypatch.setenv("VISADJ_CACHE", str(tmp_path))
    images, calls = generate_bar_images(2)[0], []
    coordinate_maps = np.tile(4 * np.indices((7, 7))[::-1] + 2, (2, 1, 1, 1)).astype(np.float16)
    monkeypatch.setattr(features, "_compute_feature_maps", lambda *_: calls.append(1) or coordinate_maps)
    for nodes in NODES:
        points = np.nan_to_num(find_nodes(images, nodes))
        node_features = features.compute_node_features(images, points, "vit", 112)
        assert node_features == pytest.approx(np.concatenate([points.clip(2, 26), points / 28], axis=-1), abs=1e-4)
    assert len(calls) == 1


def test_corrupt_cache_entry_is_recomputed():
    images = generate_bar_images(3)[0]
    points = find_nodes(images, "slic")
    (entry,) = store.get_study_cache_directory().glob(f"slic/{store.compute_digest(images)}.npy")
    entry.write_bytes(entry.read_bytes()[:200])
    np.testing.assert_array_equal(find_nodes(images, "slic"), points)


@pytest.mark.parametrize("rule", ["none", "mean", "mst"])
def test_control_cells_change_only_edges(rule):
    baseline, edgeless, randomized = (
        build_graphs(generate_bar_images(6)[0], Cell("slic", "sift", rule, control), 112)
        for control in (None, "no-edges", "random")
    )
    for control in (edgeless, randomized):
        assert control.x.equal(baseline.x) and control.node_mask.equal(baseline.node_mask)
    assert not edgeless.adjacency.any()
    assert randomized.adjacency.sum(dim=(1, 2)).equal(baseline.adjacency.sum(dim=(1, 2)))
    assert (randomized.adjacency & baseline.adjacency).sum() < 0.4 * baseline.adjacency.sum()
    assert not randomized.adjacency[~baseline.node_mask].any()


def test_gcn_depends_on_edges_and_ignores_padding():
    x, adjacency, node_mask = build_graphs(generate_bar_images(4)[0], Cell("slic", "sift"), 112)
    assert not node_mask.all()
    torch.manual_seed(0)
    network = Gcn(130, 16, 2)
    logits = network(Graphs(x, adjacency, node_mask))
    assert network(Graphs(x.masked_fill(~node_mask[..., None], 9), adjacency, node_mask)).equal(logits)
    assert not network(Graphs(x, torch.zeros_like(adjacency), node_mask)).equal(logits)


def test_gcn_layer_applies_symmetric_normalization():
    layer, x = GcnLayer(1, 1), torch.tensor([[[1.0], [10.0], [100.0]]])
    torch.nn.init.ones_(layer.weight)
    path_graph = torch.tensor([[[0.0, 1, 0], [1, 0, 1], [0, 1, 0]]])
    expected = [1 / 2 + 10 / 6**0.5, 101 / 6**0.5 + 10 / 3, 10 / 6**0.5 + 100 / 2]
    assert layer(x, normalize_adjacency(path_graph)).flatten().tolist() == pytest.approx(expected)


def test_find_best_epoch_stops_after_patience_epochs():
    accuracies = iter([0.1, 0.5, 0.4, 0.6, 0.6, 0.5, 0.9])
    assert protocol.find_best_epoch(accuracies, 2) == (4, 0.6)
    assert list(accuracies) == [0.9]


def test_run_cell_uses_test_labels_only_for_scoring(data_directory):
    arguments = (*SIFT, "--data", data_directory, "--epochs", 12, "--patience", 12, "--json")
    first = invoke_cli(one_cell, *arguments)
    assert "fold 10, epoch 12" in first.stderr
    (data_directory / "t10k-labels.idx1-ubyte").write_bytes(encode_idx(1 - generate_bar_images(20)[1]))
    original, inverted = json.loads(first.stdout), json.loads(invoke_cli(one_cell, *arguments).stdout)
    assert original["accuracy"] > 0.8 and inverted["accuracy"] == pytest.approx(1 - original["accuracy"])
    assert (original["validation"], original["best_epoch"]) == (inverted["validation"], inverted["best_epoch"])


def test_all_cells_resumes_only_results_of_same_budget(data_directory, monkeypatch):
    assert sum(cell.control is None for cell in set(all_cells.CELLS)) == 36
    # The feature values are irrelevant here, and the pretrained backbones are slow.
    monkeypatch.setenv("VISADJ_CACHE", str(data_directory / "cache"))
    monkeypatch.setattr(
        features, "_compute_feature_maps", lambda images, *_: images[:, None, ::4, ::4].astype(np.float16)
    )
    output = data_directory / "results.jsonl"
    arguments = ("--data", data_directory, "--limit", 12, "--epochs", 1, "--width", 4, "-o", output)
    expected_output, lines = invoke_cli(all_cells, *arguments).stdout, output.read_text().splitlines(keepends=True)
    other_budget = json.dumps(json.loads(lines[-1]) | {"width": 5}) + "\n"
    output.write_text("".join([*lines[:-1], other_budget]))
    resumed = invoke_cli(all_cells, *arguments)
    assert resumed.stdout == expected_output and resumed.stderr.count("refitting") == 1
    assert len(output.read_text().splitlines()) == len(all_cells.CELLS) + 1


def test_all_cells_does_not_overwrite_unrelated_file(data_directory):
    (notes := data_directory / "notes.txt").write_text("mine")
    assert invoke_cli(all_cells, "--data", data_directory, "-o", notes).exit_code == 2
    assert notes.read_text() == "mine"


def test_study_learns_fashion_mnist_above_chance(require_fashion_mnist):
    result = json.loads(invoke_cli(one_cell, *SIFT, "--prune", "mst", "--limit", 400, "--epochs", 20, "--json").stdout)
    assert result["train_images"] == result["test_images"] == 400
    assert result["accuracy"] > 0.5 and result["f1"] > 0.4


@pytest.mark.parametrize(("kind", "channel_count"), [("vit", 192), ("cnn", 256)])
def test_backbone_feature_maps_have_stride_16(kind, channel_count, monkeypatch):
    backbone = timm.create_model(features._MODELS[kind][0], **({"img_size": 112} if kind == "vit" else {}))
    monkeypatch.setattr(features, "_load_backbone", lambda *_: backbone.eval().to(features.PRECISION))
    assert features._compute_feature_maps(generate_bar_images(2)[0], kind, 112).shape == (2, channel_count, 7, 7)
