"""The patch on a checkout of htcr/sam_road."""

import pytest
import torch

from sam_road_patch import patcher
from tests.sam_road_patch.helpers import HEADS, ScriptRunner, copy_sam_road_checkout, write_lattice_checkpoint
from visadj_plugin.graph.pickles import read_pickle
from visadj_plugin.model.io.checkpoints import open_checkpoint


@pytest.mark.parametrize("head", HEADS)
def test_sam_road_checkout_trains_infers_and_reverts(scripts, tmp_path, head):
    directory = copy_sam_road_checkout(tmp_path / "sam_road")
    original_sources = {path: path.read_bytes() for path in directory.glob("*.py")}
    run_script = ScriptRunner(directory, scripts.data, scripts.sam)

    net = run_script("train.py", "--graph-head", head, "--steps", 2, "--output_dir", head)["net"]
    assert type(net).__name__ == "SAMRoad"
    assert all(map(torch.all, map(torch.isfinite, net.parameters())))
    checkpoint = write_lattice_checkpoint(run_script.get_checkpoint_path(head))
    assert head == "visadj" or not open_checkpoint(checkpoint).head.line_features

    run_script("test.py", "--checkpoint", checkpoint)
    run_script("inferencer.py", "--checkpoint", checkpoint, "--output_dir", "test", TOPO_THRESHOLD=0)
    assert len(read_pickle(directory / "save/test/graph/AOI_1_A_4.p").edges) > 100

    patcher.revert_patch(directory)
    assert {path: path.read_bytes() for path in original_sources} == original_sources
