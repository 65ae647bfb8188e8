import csv
import shutil

import pytest
import torch

from sam_road_patch.runtime.training import RunState
from tests.sam_road_patch.helpers import HEADS, load_weights
from visadj_plugin.errors import InputError

SHORT_RUN = {"EPOCH_WINDOWS": 2, "BATCH_SIZE": 1, "TRAIN_EPOCHS": 3, "PATCH_SIZE": 128, "FREEZE_ENCODER": False}


class SimulatedInterruptionError(Exception):
    pass


def read_losses(checkpoint):
    rows = csv.DictReader(checkpoint.with_name("metrics.csv").read_text().splitlines())
    return [(row["step"], row["train_topo_loss"]) for row in rows if row["train_topo_loss"]]


@pytest.mark.parametrize("head", HEADS)
def test_resume_after_interruption_matches_uninterrupted_weights_and_log(scripts, monkeypatch, head):
    def run_training(name, *arguments):
        arguments = ("--graph-head", head, "--output_dir", f"{head}-{name}", *arguments)
        scripts("train.py", *arguments, **SHORT_RUN, WINDOW_POOL="null", DETECTED_NODE_FRACTION=0.5)

    def interrupt_second_epoch(callback, trainer, *unused):
        if trainer.global_step == 3:
            raise SimulatedInterruptionError

    expected, resumed = (scripts.get_checkpoint_path(f"{head}-{name}") for name in ("uninterrupted", "resumed"))
    run_training("uninterrupted")
    with monkeypatch.context() as patch, pytest.raises(SimulatedInterruptionError):
        patch.setattr(RunState, "on_train_batch_end", interrupt_second_epoch)
        run_training("resumed")
    assert torch.load(resumed)["global_step"] == 2
    run_training("resumed", "--resume", resumed)
    torch.testing.assert_close(load_weights(resumed), load_weights(expected), rtol=0, atol=0)
    assert read_losses(resumed) == read_losses(expected)
    assert len(read_losses(resumed)) == 6
    columns = resumed.with_name("metrics.csv").read_text().partition("\n")[0].split(",")
    assert {"pair_f1", "topo_f1"}.intersection(columns) == {"pair_f1"}


def test_resume_with_other_settings_or_data_raises_input_error(scripts, trained_runs, tmp_path):
    arguments = ("train.py", "--resume", scripts.get_checkpoint_path("visadj"))
    with pytest.raises(InputError, match=r"--fit was head and is all; BATCH_SIZE was 1 and is 2"):
        scripts(*arguments, WINDOW_POOL=2)
    data = shutil.copytree(scripts.data, tmp_path / "data")
    shutil.copy(*(data / f"RGB_1.0_meter/{name}__rgb.png" for name in ("empty", "AOI_1_A_1")))
    with pytest.raises(InputError, match=r"--resume: the fingerprint of --data was"):
        scripts(*arguments, "--fit", "head", data=data, WINDOW_POOL=2, BATCH_SIZE=1)
