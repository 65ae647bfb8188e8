"""Parity of the checkpoint loader with the unpatched upstream models, whose outputs are in `upstream_outputs`.

To record the outputs of a clone: python -m tests.sam_road_patch.test_parity CLONE
"""

import importlib
import json
import sys
import zlib
from pathlib import Path

import addict
import numpy as np
import pytest
import torch

from sam_road_patch.runtime.builder import _construct_without_sam
from sam_road_patch.runtime.dependencies import install_import_shims
from tests.tiny_sam import shrink_sam
from visadj_plugin.model.heads.candidates import find_nearest_neighbors
from visadj_plugin.model.io.checkpoints import load_checkpoint, read_checkpoint_settings

OUTPUT_DIRECTORY = Path(__file__).with_name("upstream_outputs")
CONFIG = {"SAM_VERSION": "vit_b", "PATCH_SIZE": 128, "ENCODER_LORA": True, "LORA_RANK": 2}
CONFIG |= {"ITSC_THRESHOLD": 0.5, "ROAD_THRESHOLD": 0.5, "TOPO_THRESHOLD": 0.5}


def generate_weights(shapes):
    """Return weights that depend only on their keys. The legacy generator's stream is stable across NumPy versions."""
    weights = {}
    for key, shape in shapes.items():
        values = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
        is_norm_scale = len(shape) == 1 and key.endswith("weight")
        fan_in = shape[0] if "map_decoder" in key else np.prod(shape[1:])
        weights[key] = torch.tensor(is_norm_scale + values * (0.1 if len(shape) == 1 else 1.5 / fan_in**0.5)).float()
    return weights


def generate_inputs():
    """Return an image, and nodes that include boundary points, where upstream's sampling has special cases."""
    rng = np.random.RandomState(0)
    image = torch.tensor(rng.randint(0, 256, (1, 128, 128, 3))).float()
    return image, np.unique([(1, 2), (3, 20), (127, 122), *rng.randint(0, 128, (40, 2))], axis=0)


@pytest.mark.parametrize("project", ["samroadplus", "sam_road"])
def test_load_checkpoint_matches_recorded_upstream_masks_and_edge_scores(project, tmp_path, monkeypatch):
    expected = np.load(OUTPUT_DIRECTORY / f"{project}.npz")
    checkpoint, config = tmp_path / "upstream.ckpt", tmp_path / "config.yaml"
    torch.save({"state_dict": generate_weights(json.loads(str(expected["shapes"])))}, checkpoint)
    config.write_text(json.dumps(CONFIG))
    shrink_sam(monkeypatch)
    model = load_checkpoint(checkpoint, read_checkpoint_settings(checkpoint, config))
    image, points = generate_inputs()
    with torch.no_grad():
        maps, features = model.predict_maps(image)
        edges = model.head(features, maps, [points + 0.5])
    assert min(expected["masks"].std(), expected["scores"].std()) > 0.02
    np.testing.assert_allclose(maps[0, :, ::5, ::5], expected["masks"], atol=1e-4)
    # The order of equidistant neighbors is unspecified.
    order, expected_order = np.lexsort(edges.pairs.T), np.lexsort(expected["pairs"].T)
    np.testing.assert_array_equal(edges.pairs[order], expected["pairs"][expected_order])
    np.testing.assert_allclose(edges.logits.sigmoid()[order], expected["scores"][expected_order], atol=1e-4)


@torch.no_grad()
def record_upstream_outputs(clone):
    sys.path.insert(0, str(clone))
    shrink_sam(pytest.MonkeyPatch())
    install_import_shims()
    is_plus = (clone / "modelinfer.py").exists()
    module = importlib.import_module("modelinfer" if is_plus else "model")
    net = _construct_without_sam(module.SAMRoadplus if is_plus else module.SAMRoad, addict.Dict(CONFIG)).eval()
    shapes = {key: list(value.shape) for key, value in net.state_dict().items()}
    net.load_state_dict(generate_weights(shapes))
    image, points = generate_inputs()
    nodes = find_nearest_neighbors([points + 0.5], 16, 64)
    pairs = np.stack(np.broadcast_arrays(np.arange(len(points))[:, None], nodes.neighbor_indices), axis=2)
    masks, embeddings = net.infer_masks_and_img_features(image)
    masks = masks.movedim(3, 1)
    inputs = [torch.tensor(array)[None] for array in (points, pairs, nodes.neighbor_mask)]
    scores = net.infer_toponet(embeddings, *inputs, *([masks] if is_plus else []))[0, ..., 0]
    np.savez_compressed(
        OUTPUT_DIRECTORY / ("samroadplus" if is_plus else "sam_road"),
        shapes=json.dumps(shapes),
        masks=masks[0, :, ::5, ::5],
        pairs=pairs[nodes.neighbor_mask].astype(np.int16),
        scores=scores[nodes.neighbor_mask],
    )


if __name__ == "__main__":
    record_upstream_outputs(Path(sys.argv[1]))
