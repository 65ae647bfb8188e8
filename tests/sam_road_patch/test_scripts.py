"""End-to-end tests of the patched scripts."""

import csv
import json
import shutil
import sys
from functools import partial
from types import SimpleNamespace

import cv2
import geopandas
import networkx
import numpy as np
import pytest
import rasterio
import torch
import yaml

from sam_road_patch import hooks, patcher
from sam_road_patch.data.layout import find_layout
from sam_road_patch.options import CONFIG_DIRECTORY, SearchOptions, read_options
from sam_road_patch.runtime import search
from sam_road_patch.runtime.dependencies import resolve_sam_checkpoint
from tests.sam_road_patch import datasets
from tests.sam_road_patch.helpers import HEADS, load_weights, write_lattice_checkpoint
from tests.tiny_sam import shrink_sam
from visadj_plugin.errors import InputError
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.pickles import flip_spacenet, read_pickle, write_pickle
from visadj_plugin.model.io.checkpoints import RECORD, load_checkpoint


@pytest.mark.parametrize("head", HEADS)
def test_fit_head_freezes_segmentation_and_reduces_losses(scripts, trained_runs, head):
    before, after = load_weights(scripts.get_checkpoint_path("maps")), load_weights(scripts.get_checkpoint_path(head))
    assert all(torch.equal(value, after[key]) for key, value in before.items() if "topo_net" not in key)
    rows = list(csv.DictReader(scripts.get_checkpoint_path(head).with_name("metrics.csv").read_text().splitlines()))
    for name in ("topo", "edge", "coverage") if head == "visadj" else ("topo",):
        losses = [float(row[f"train_{name}_loss"]) for row in rows if row[f"train_{name}_loss"]]
        assert len(losses) == 20 and np.mean(losses[-5:]) < 0.9 * np.mean(losses[:5])


def test_fit_maps_updates_only_unfrozen_blocks_and_applies_dice_loss(scripts, trained_runs):
    initial_path = scripts.get_checkpoint_path("maps")
    arguments = ("--init", initial_path, "--fit", "maps", "--precision", "auto", "--steps", 1)
    with_dice, without_dice = (
        scripts("train.py", *arguments, config="cpu-encoder", BATCH_SIZE=1, **{"MAPS.dice": dice})["net"].state_dict()
        for dice in (True, False)
    )
    updated_keys = [key for key, value in load_weights(initial_path).items() if not value.equal(with_dice[key])]
    updated_modules = {key.split(".")[1 + ("blocks" in key)] for key in updated_keys if "map_decoder" not in key}
    assert updated_modules == {"4", "5", "6", "7", "neck"}
    assert not with_dice["map_decoder.0.weight"].equal(without_dice["map_decoder.0.weight"])


@pytest.mark.parametrize("head", HEADS)
def test_train_batch_without_pairs_keeps_weights_finite(scripts, tmp_path, head):
    data = shutil.copytree(scripts.data, tmp_path / "data")
    for path in data.glob("*/*.p"):
        write_pickle(Graph([(900, 900), (950, 900)], [(0, 1)]), path)
    net = scripts("train.py", "--graph-head", head, "--steps", 1, data=data)["net"]
    assert all(weight.isfinite().all() for weight in net.parameters())


@pytest.mark.parametrize("head", HEADS)
def test_inferencer_threshold_search_matches_score_and_exports(
    scripts, trained_runs, run_patch_cli, visadj, tmp_path, capsys, head
):
    checkpoint = write_lattice_checkpoint(scripts.get_checkpoint_path(head))
    scripts("test.py", "--checkpoint", checkpoint)
    report = capsys.readouterr().out
    assert "Split: validation" in report
    assert "nan" not in report.lower()
    grid = "{junction: [0.5], road: [0.5], edge: [1.0, 0.0, 0.3]}"
    flags = ("--split", "validation", "--search-thresholds", "--output_dir", f"{head}-val")
    scripts("inferencer.py", "--checkpoint", checkpoint, *flags, THRESHOLD_SEARCH=grid, DROP_SHORTCUTS=head == "visadj")
    trials = [json.loads(line) for line in capsys.readouterr().out.splitlines() if line.startswith("{")]
    best, run = max(trials, key=lambda trial: trial["apls"] + trial["topo_f1"]), scripts.directory / "save" / flags[-1]
    assert yaml.safe_load((run / "config.yaml").read_text())["TOPO_THRESHOLD"] == best["TOPO_THRESHOLD"] < 1

    scored = json.loads(visadj("score", scripts.data, run, "--protocol", "spacenet", "--json").stdout)
    assert [tile["name"] for tile in scored["tiles"]] == ["AOI_1_A_3"]
    assert scored["topo_f1"] == pytest.approx(best["topo_f1"], abs=0.03) and scored["topo_f1"] > 0

    assert run_patch_cli("export", run, "-o", tmp_path).exit_code == 0
    roads = geopandas.read_file(tmp_path / "AOI_1_A_3.geojson")
    assert len(roads) > 5 and 0 <= roads.total_bounds[1] < roads.total_bounds[3] <= 257  # The top crop.
    scores = np.load(run / "scores/AOI_1_A_3.npz")["scores"]
    assert best["TOPO_THRESHOLD"] < scores.min() < scores.max() < 1
    assert roads["confidence"].between(scores.min() - 1e-3, scores.max() + 1e-3).all()


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("overrides", [{}, {"DROP_SHORTCUTS": False}])
def test_drop_shortcuts_prunes_redundant_edges_of_either_head(scripts, trained_runs, head, overrides):
    arguments = ("--checkpoint", write_lattice_checkpoint(scripts.get_checkpoint_path(head)), "--output_dir", "any")
    scripts("inferencer.py", *arguments, ITSC_THRESHOLD=0.5, ROAD_THRESHOLD=0.5, TOPO_THRESHOLD=0.0, **overrides)
    graph = read_pickle(scripts.directory / "save/any/graph/AOI_1_A_4.p")
    networkx_graph = networkx.Graph(graph.edges.tolist())
    assert len(networkx_graph) > 20
    assert networkx.is_connected(networkx_graph)
    # Each node has at least six candidates, all above the threshold. A square lattice has degree four.
    assert (graph.degrees.mean() >= 6) if overrides else (graph.degrees.mean() < 5)


def test_inference_with_cached_embeddings_runs_a_shared_encoder_once(scripts, trained_runs, monkeypatch):
    def infer_graph(head):
        checkpoint = write_lattice_checkpoint(scripts.get_checkpoint_path(head))
        scripts("inferencer.py", "--checkpoint", checkpoint, "--output_dir", "any", TOPO_THRESHOLD=0.0)
        return read_pickle(scripts.directory / "save/any/graph/AOI_1_A_4.p")

    expected = infer_graph("toponet")
    monkeypatch.setattr("sam_road_patch.runtime.embeddings.encode_image", None)
    assert len(infer_graph("visadj").nodes) == len(expected.nodes) > 20


def test_threshold_search_does_not_prefer_an_empty_prediction(scripts, tmp_path, monkeypatch):
    data = shutil.copytree(scripts.data, tmp_path / "data")
    (data / "data_split.json").write_text(json.dumps({"validation": ["AOI_1_A_1", "AOI_1_A_2"]}))
    options = read_options({"DATASET": "spacenet", "PATCH_SIZE": 256, "DATA_DIR": data})
    options = options.model_copy(update={"threshold_search": SearchOptions(junction=[0], road=[0], edge=[0.5, 0.1])})
    run = SimpleNamespace(layout=find_layout(options), options=options, config={}, pruning_spacing=None)

    def infer_candidates(run, net, tile):
        """Return all roads of the first tile, and half of the second's with low confidence."""
        truth = read_pickle(tile.truth)
        edges, confidence = (truth.edges, 0.9) if tile.name.endswith("1") else (truth.edges[::2], 0.2)
        return {(0, 0): Graph(truth.nodes, edges, np.full(len(edges), confidence))}

    monkeypatch.setattr(search, "_infer_candidates", infer_candidates)
    search.search_thresholds(run, None)
    assert run.config["TOPO_THRESHOLD"] == 0.1


def test_suppress_by_score_keeps_highest_scoring_point(scripts, trained_runs):
    arguments = ("--checkpoint", scripts.get_checkpoint_path("visadj"), "--output_dir", "any")
    scripts("inferencer.py", *arguments, ITSC_THRESHOLD=1, ROAD_THRESHOLD=1, SUPPRESS_BY_SCORE=True)
    points, scores = np.array([(1, 1), (2, 1), (3, 1)]), np.array([90, 200, 120], np.uint8)
    assert sys.modules["graph_extraction"].nms_points(points, scores, 8).tolist() == [[2, 1]]


def test_export_with_images_writes_longitude_and_latitude(run_patch_cli, tmp_path):
    for part in ("graph", "mask", "images"):
        (tmp_path / part).mkdir()
    (tmp_path / "config.yaml").write_text("DATASET: spacenet")
    write_pickle(flip_spacenet(Graph([(100, 40), (300, 40)], [(0, 1)])), tmp_path / "graph/AOI_1_A_3.p")
    cv2.imwrite(str(tmp_path / "mask/AOI_1_A_3_road.png"), np.zeros((400, 400), np.uint8))
    profile = {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-5, 0, 10, 0, -1e-5, 50), "dtype": "uint8"}
    rasterio.open(tmp_path / "images/AOI_1_A_3.tif", "w", width=800, height=800, count=3, **profile).close()
    arguments = ("export", tmp_path, "-o", tmp_path / "out", "--images", tmp_path / "images")
    run_patch_cli(*arguments)
    bounds = geopandas.read_file(tmp_path / "out/AOI_1_A_3.geojson").total_bounds
    assert bounds == pytest.approx([10.002, 49.9992, 10.006, 49.9992], abs=1e-6)
    # Without a scores directory the confidence is unknown.
    assert geopandas.read_file(tmp_path / "out/AOI_1_A_3.geojson")["confidence"].isna().all()
    assert "already exists" in run_patch_cli(*arguments).stderr


@pytest.mark.parametrize(
    ("config", "head", "tile_ids"),
    [
        ("cityscale", "visadj", (0, 18, 8)),
        ("globalscale", "toponet", (0, 2375, 2714)),
        ("spacenet", "visadj", None),
        ("cityscale", "toponet", (200, 2375, 2714)),
    ],
)
def test_full_scale_config_trains_and_infers_test_split(scripts, tmp_path, config, head, tile_ids):
    name = f"{config}-{head}"
    data = tile_ids and datasets.write_city_dataset(tmp_path, tile_ids, size=384)
    run_script = partial(scripts, config=config, data=data, BATCH_SIZE=1, PATCH_SIZE=128)
    assert run_script("train.py", "--graph-head", head, "--steps", 2, "--output_dir", name)["net"].global_step == 2
    checkpoint = write_lattice_checkpoint(scripts.get_checkpoint_path(name))
    run_script("inferencer.py", "--checkpoint", checkpoint, "--output_dir", name, TOPO_THRESHOLD=0)
    (graph_path,) = checkpoint.parent.glob("graph/*.p")
    assert graph_path.stem == str(tile_ids[2] if tile_ids else "AOI_1_A_4")
    assert len(read_pickle(graph_path).edges) > 10


def test_patched_scripts_without_patch_options_match_unpatched_outputs(scripts, trained_runs, tmp_path, monkeypatch):
    """With a config that has none of the patch's keys, and the data where upstream looks for it."""
    for file in (scripts.data / "data_split.json", *scripts.data.glob("*/*")):
        shutil.copy(file, scripts.directory.parent)
    config = yaml.safe_load((CONFIG_DIRECTORY / "spacenet.yaml").read_text())
    for key in ("DATA_DIR", "TRAIN_SPLIT", "VAL_SPLIT", "EPOCH_WINDOWS", "SEED", "DROP_SHORTCUTS"):
        del config[key]
    config |= {
        "SAM_CKPT_PATH": str(resolve_sam_checkpoint(str(scripts.sam))),
        "INFER_PATCHES_PER_EDGE": 2,
        "TOPO_THRESHOLD": 0.2,
    }
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    checkpoint = write_lattice_checkpoint(scripts.get_checkpoint_path("toponet"))
    arguments = ("inferencer.py", "--config", path, "--checkpoint", checkpoint, "--device", "cpu", "--output_dir")
    scripts.run_verbatim(*arguments, "patched")
    patcher.revert_patch(scripts.directory)
    try:
        scripts.run_verbatim(*arguments, "plain")
    finally:
        patcher.apply_patch(scripts.directory)
    patched, baseline = (scripts.directory / "save" / name / "graph/AOI_1_A_4.p" for name in ("patched", "plain"))
    assert patched.read_bytes() == baseline.read_bytes() and len(read_pickle(baseline).edges) > 10

    # The unpatched training model requires CUDA.
    run = scripts("train.py", "--steps", 1, config=path, BATCH_SIZE=1)
    assert (len(run["train_ds"].rgbs), len(run["val_ds"].rgbs)) == (3, 1)  # upstream trains on validation too
    net, batch = run["net"].eval(), run["graph_collate_fn"]([run["train_ds"][0]])
    inputs = [batch[key] for key in ("rgb", "graph_points", "pairs", "valid")]
    outputs, model = net(*inputs), sys.modules["model"]
    net.bilinear_sampler = net.bilinear_sampler.sampler
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)
    if hasattr(model, "find_highest_mask_point"):
        monkeypatch.setattr(model.find_highest_mask_point, "__defaults__", ("cpu",))
    assert all(map(torch.equal, outputs, model.SAMRoadplus.forward(net, *inputs)))


def test_load_checkpoint_matches_patched_visadj_model(scripts, trained_runs, monkeypatch):
    checkpoint = scripts.get_checkpoint_path("visadj")
    arguments = ("--checkpoint", checkpoint, "--output_dir", "any")
    net = scripts("inferencer.py", *arguments, ITSC_THRESHOLD=1, ROAD_THRESHOLD=1, CACHE_EMBEDDINGS="float32")["net"]
    shrink_sam(monkeypatch)
    model, rng = load_checkpoint(checkpoint), np.random.default_rng(0)
    thresholds = model.settings.thresholds
    assert (thresholds.junction, thresholds.road, thresholds.edge) == (0.04, 0.15, 0.35)  # Those of cpu.yaml.
    image = torch.tensor(rng.integers(0, 256, (1, 256, 256, 3))).float()
    points = np.unique(rng.integers(1, 256, (90, 2)), axis=0)
    with torch.no_grad():
        masks, embeddings = net.infer_masks_and_img_features(image)
        scores = net.infer_toponet(embeddings, torch.tensor(points)[None], None, None, masks.movedim(3, 1))[0, ..., 0]
        maps, features = model.predict_maps(image)
        edges = model.head(features, maps, [points + 0.5])
    torch.testing.assert_close(maps, masks.movedim(3, 1), atol=1e-4, rtol=0)
    expected_scores = torch.zeros(90, 90).index_put(tuple(net.predictions.pairs[0].movedim(2, 0)), scores)
    assert len(edges.pairs) > 100
    torch.testing.assert_close(edges.logits.sigmoid(), expected_scores[tuple(edges.pairs.T)], atol=1e-4, rtol=0)


def test_inferencer_loads_visadj_checkpoint_of_format_1(scripts, trained_runs, tmp_path):
    content = torch.load(scripts.get_checkpoint_path("visadj"))
    expected_state = content["state_dict"]
    content["state_dict"] = {key.replace("linegt.ffn", "linegt.feed"): value for key, value in expected_state.items()}
    assert content["state_dict"].keys() != expected_state.keys()
    content[RECORD] = {"format_version": 1, "head": content[RECORD]["head"]}
    torch.save(content, tmp_path / "old.ckpt")
    arguments = ("--checkpoint", tmp_path / "old.ckpt", "--output_dir", "any")
    net = scripts("inferencer.py", *arguments, ITSC_THRESHOLD=1, ROAD_THRESHOLD=1)["net"]
    torch.testing.assert_close(dict(net.state_dict()), dict(expected_state))


@pytest.mark.parametrize(
    ("arguments", "overrides", "message"),
    [
        ("test.py --checkpoint save/toponet/last.ckpt --graph-head visadj", {}, "trained with the toponet head"),
        ("inferencer.py --checkpoint save/maps/last.ckpt", {}, "has no trained head"),
        ("inferencer.py", {}, "--checkpoint is required"),
        ("train.py --resume save/maps/last.ckpt", {}, "was not trained with --fit all"),
        ("train.py --fit head", {}, "requires --init"),
        ("train.py --output_dir maps", {}, "already contains last.ckpt"),
        ("train.py --init save/maps/last.ckpt", {"PATCH_SIZE": 128}, "does not match the config's model"),
        ("train.py", {"BATCH_SISE": 1}, "KEY is a config key"),
        ("train.py", {"VISADJ.head.neighbors": 1}, "unknown key 'VISADJ.head.neighbors'"),
        ("train.py", {"DATASET": "cityscale"}, "expected region_<number>_sat.png"),
        ("train.py", {"data": "nowhere"}, "nowhere: no such directory"),
        ("train.py", {"config": "gpu"}, "or one of cityscale, cpu, cpu-encoder, globalscale, small-cities"),
        ("train.py", {"SAM_CKPT_PATH": "sam.pth"}, "sam.pth: no such file"),
    ],
)
def test_script_invalid_argument_raises_input_error(scripts, trained_runs, arguments, overrides, message):
    with pytest.raises(InputError, match=message):
        scripts(*arguments.split(), **overrides)


def test_excepthook_prints_input_error_and_exits_2_without_traceback(capsys):
    with pytest.raises(SystemExit, match="2"):
        hooks._handle_exception(InputError, InputError("--checkpoint is required."), None)
    assert capsys.readouterr().err == "Error: --checkpoint is required.\n"
