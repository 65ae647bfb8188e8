"""Copies of a checkout, and a runner for its scripts."""

import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch

from sam_road_patch import patcher
from tests.tiny_sam import shrink_sam

FAKE_CHECKOUT = Path(__file__).with_name("checkout")
HEADS = ("visadj", "toponet")
_SAM_ROAD_REPLACEMENTS = {
    "SAMRoadplus": "SAMRoad",
    "from modelinfer": "from model",
    "        masks.movedim(3, 1),\n": "",
    "    directory = create": '    gt_graph_pattern = "../{}__gt_graph.p"\n    directory = create',
    "        image = read": '        pickle.load(open(gt_graph_pattern.format(name), "rb"))\n        image = read',
}


def copy_checkout(directory, variable="SAM_ROAD_CHECKOUT"):
    """Copy the clone that the environment `variable` names, or else the fake checkout."""
    directory.mkdir(parents=True)
    for path in Path(os.environ.get(variable, FAKE_CHECKOUT)).glob("*.py"):
        shutil.copyfile(path, directory / path.name)
    patcher.revert_patch(directory)
    return directory


def copy_sam_road_checkout(directory):
    """Copy the clone of htcr/sam_road in HTCR_SAM_ROAD_CHECKOUT, or else adapt the fake checkout to its interfaces."""
    copy_checkout(directory, "HTCR_SAM_ROAD_CHECKOUT")
    if "HTCR_SAM_ROAD_CHECKOUT" not in os.environ:
        (directory / "modelinfer.py").unlink()
        (directory / "model.py").rename(directory / "plus_model.py")
        (directory / "sam_road_model.py").rename(directory / "model.py")
        for path in (directory / name for name in ("train.py", "test.py", "inferencer.py")):
            for old, new in _SAM_ROAD_REPLACEMENTS.items():
                path.write_text(path.read_text().replace(old, new))
    return directory


def unload_checkout_modules(directory):
    for path in directory.glob("*.py"):
        if path.stem != "vitdet":
            sys.modules.pop(path.stem, None)


def run_in_process(directory, script, *arguments):
    """Run a script with a tiny SAM and return its globals. A subprocess would spend most of its time on imports."""
    unload_checkout_modules(directory)
    with pytest.MonkeyPatch.context() as patch:
        shrink_sam(patch)
        patch.chdir(directory)
        patch.syspath_prepend(directory)
        patch.setattr(sys, "argv", [script, *map(str, arguments)])
        patch.setattr(sys, "excepthook", sys.excepthook)
        patch.setattr(os, "environ", dict(os.environ))
        return runpy.run_path(script, run_name="__main__")


class ScriptRunner:
    """Runs the scripts of a patched checkout with small default settings."""

    def __init__(self, directory, data, sam):
        self.directory, self.data, self.sam = directory, data, sam
        patcher.apply_patch(directory)

    def run_verbatim(self, script, *arguments):
        return run_in_process(self.directory, script, *arguments)

    def __call__(self, script, *arguments, config="cpu", data=None, **overrides):
        defaults = {"BATCH_SIZE": 2, "DATA_WORKER_NUM": 0, "TOPO_SAMPLE_NUM": 8, "INFER_PATCHES_PER_EDGE": 1}
        overrides = {"SAM_CKPT_PATH": self.sam} | defaults | overrides
        assignments = [f"{key}={value}" for key, value in overrides.items()]
        return self.run_verbatim(
            script, "--config", config, "--data", data or self.data, *arguments, "--set", *assignments
        )

    def get_checkpoint_path(self, name):
        return self.directory / "save" / name / "last.ckpt"


def load_weights(path):
    return torch.load(path)["state_dict"]


def write_lattice_checkpoint(path):
    """Copy a checkpoint so that its masks are a point lattice. NMS on an untrained mask takes minutes."""
    content = torch.load(path)
    decoder = {key: value.zero_() for key, value in content["state_dict"].items() if "map_decoder" in key}
    decoder["map_decoder.1.bias"] += 3
    for layer in (3, 5, 7):
        decoder[f"map_decoder.{layer}.weight"][0, :, 0, 0] = 2
    decoder["map_decoder.7.bias"] -= 12
    torch.save(content, copy := path.with_name("lattice.ckpt"))
    return copy
