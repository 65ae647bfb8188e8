import json
import os
import signal
import subprocess
import sys

import pytest

from sam_road_patch.table import stages
from sam_road_patch.table.report import format_table
from tests.sam_road_patch.helpers import run_in_process, write_lattice_checkpoint
from visadj_plugin.errors import InputError


class SimulatedInterruptionError(Exception):
    pass


def make_scores(values):
    metrics = ("apls", "topo_precision", "topo_recall", "topo_f1")
    tiles = [{"name": f"region_{index}"} | dict.fromkeys(metrics, value) for index, value in enumerate(values)]
    mean = sum(value or 0 for value in values) / len(values)
    return {"protocol": "cityscale", "tiles": tiles, "with_zeros": dict.fromkeys(metrics, mean)}


def test_table_resumes_after_interruption_and_reruns_only_unfinished_stages(
    scripts, checkout, run_patch_cli, tmp_path, monkeypatch
):
    started = []

    def run_script(directory, arguments, device, log_path):
        started.append((arguments[-1], "--resume" in arguments))
        run_in_process(directory, *arguments)
        if arguments[-1] == "maps-2":
            checkpoint = directory / "save/maps-2/last.ckpt"
            write_lattice_checkpoint(checkpoint).replace(checkpoint)
        if len(started) in (3, 5):
            raise SimulatedInterruptionError

    monkeypatch.setattr(stages, "run_script", run_script)
    grid = "THRESHOLD_SEARCH={junction: [0.5], road: [0.5], edge: [0.01]}"
    overrides = [f"SAM_CKPT_PATH={scripts.sam}", "BATCH_SIZE=1", "INFER_PATCHES_PER_EDGE=1", grid]
    arguments = ["table", checkout, scripts.data, "-o", tmp_path / "out", "--config", "cpu", "--device", "cpu"]
    arguments += ["--seed", 0, "--steps", 1, *(f"--set={override}" for override in overrides)]
    for _ in range(2):
        with pytest.raises(SimulatedInterruptionError):
            run_patch_cli(*arguments)
    table = run_patch_cli(*arguments).stdout
    assert started == [
        *[("maps-1", False), ("maps-2", False), ("toponet-0", False), ("toponet-0", True)],
        *[("toponet-0-test", False)] * 2,
        *[("visadj-0", False), ("visadj-0-test", False)],
    ]
    scores = json.loads((tmp_path / "out/checkout/save/visadj-0-test/scores.json").read_text())
    assert [tile["name"] for tile in scores["tiles"]] == ["AOI_1_A_4"]
    assert scores["topo_f1"] > 0
    assert f"| {100 * scores['topo_f1']:.2f} |" in table
    assert table.endswith((tmp_path / "out/table-test.md").read_text())
    assert "was started with another steps" in run_patch_cli(*arguments, "--steps", 2).stderr


def test_table_nonempty_output_directory_exits_2_and_is_unchanged(spacenet_directory, checkout, run_patch_cli):
    original_paths = sorted(checkout.iterdir())
    result = run_patch_cli("table", checkout, spacenet_directory, "-o", checkout, "--config", "cpu", "--device", "cpu")
    assert result.exit_code == 2
    assert "is not empty" in result.stderr
    assert sorted(checkout.iterdir()) == original_paths


def test_run_script_sets_visible_device_and_reports_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    (tmp_path / "train.py").write_text("import os; raise SystemExit('GPU ' + os.environ['CUDA_VISIBLE_DEVICES'])")
    with pytest.raises(InputError, match=r"train\.py exited with status 1: GPU 7"):
        stages.run_script(tmp_path, ["train.py"], "1", tmp_path / "log")


def test_terminate_with_parent_stops_script_when_stdin_closes():
    code = "import time, sam_road_patch.table.stages as s; s.terminate_with_parent(); time.sleep(60)"
    environment = os.environ | {stages._SUPERVISED_KEY: "1"}
    assert subprocess.run([sys.executable, "-c", code], input=b"", env=environment).returncode == -signal.SIGTERM


def test_format_table_pairs_tiles_averages_seeds_and_counts_undefined_as_zero():
    baseline = [None, 0.2, 0.3, 0.5, 0.6, 0.8]
    visadj = {seed: make_scores([(value or 0) + gain for value in baseline]) for seed, gain in enumerate((0.02, 0.04))}
    table = format_table({"toponet": dict.fromkeys((0, 1), make_scores(baseline)), "visadj": visadj})
    assert "| toponet | mean | 40.00 |" in table
    assert "| visadj - toponet | mean | +3.00 [+3.00, +3.00] |" in table
