"""Train both heads with equal budgets, tune their thresholds on validation, infer and score."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

from sam_road_patch.data.layout import find_layout
from sam_road_patch.options import apply_override, find_config, read_options
from sam_road_patch.table.report import HEADS, Scores, format_table
from sam_road_patch.table.stages import StageRunner
from sam_road_patch.table.workspace import open_workspace
from visadj_plugin.errors import InputError
from visadj_plugin.files import atomic_output
from visadj_plugin.geo.datasets.splits import SPLITS
from visadj_plugin.metrics.from_files import score_files
from visadj_plugin.model.io.upstream_config import read_config

# Upstream validates on the test split by default, and only the visadj head would add noise to its nodes.
_PROTOCOL_OVERRIDES = ("TRAIN_SPLIT=train", "VAL_SPLIT=validation", "VISADJ.labels.node_noise=0")


def run_table(
    checkout: Path,
    data: Path,
    output: Path,
    *,
    config: str,
    seeds: Sequence[int] = (0, 1, 2),
    split: str = "test",
    devices: Sequence[str] = (),
    init: Path | None = None,
    steps: int | None = None,
    overrides: Sequence[str] = (),
) -> str:
    """Return the table as Markdown. Calling it again with the same `output` runs only the unfinished stages.

    Args:
        checkout: A clone of SAM-Road++ or SAM-Road. It is copied, not modified.
        data: The dataset directory.
        output: A new directory, or that of an earlier call with the same settings.
        config: A YAML file or the name of a bundled config.
        seeds: Each head is trained once per seed.
        split: The split to score: "validation" or "test".
        devices: CUDA indices or "cpu". Each runs one stage at a time. The default is every GPU, or else the CPU.
        init: A checkpoint whose frozen encoder and decoder both heads share.
        steps: The step count of every training stage, instead of TRAIN_EPOCHS.
        overrides: KEY=VALUE changes to the config of every stage.
    """
    config_path, data, overrides = find_config(config).resolve(), data.resolve(), [*_PROTOCOL_OVERRIDES, *overrides]
    values = read_config(config_path)
    for assignment in overrides:
        apply_override(values, assignment)
    overrides += _resolve_sam_path(values, checkout)
    options = read_options(values | {"DATA_DIR": data}, config_path)
    layout = find_layout(options)
    for name in ("train", "validation", split):
        layout.filter_existing(layout.splits[name], name)
    if init and not init.is_file():
        raise InputError(f"--init {init}: no such file.")
    stage_configs = [] if init else [find_config(name).resolve() for name in options.segmentation_stages]
    devices = _resolve_devices(devices)
    settings = {
        "config": [values, *map(read_config, stage_configs)],
        "data": layout.compute_fingerprint(),
        "init": init and (init.resolve(), init.stat().st_size, init.stat().st_mtime_ns),
        "steps": steps,
    }
    common = ["--data", str(data), "--set", *overrides]
    training = [*common, "--steps", str(steps)] if steps else common

    with open_workspace(output.resolve(), checkout, settings) as checkout_copy:
        runner, shared_checkpoint = StageRunner(checkout_copy, devices), init and init.resolve()
        for index, stage_config in enumerate(stage_configs, 1):
            arguments = ["--config", str(stage_config), *training, "--fit", "maps"]
            arguments += ["--init", str(shared_checkpoint)] if shared_checkpoint else []
            shared_checkpoint = runner.run_training(f"maps-{index}", arguments)

        def evaluate_head(seed: int, head: str) -> Scores:
            name, config_arguments = f"{head}-{seed}", ["--config", str(config_path)]
            arguments = [*config_arguments, *training, "--graph-head", head, "--set", f"SEED={seed}"]
            arguments += ["--init", str(shared_checkpoint), "--fit", "head"] if shared_checkpoint else []
            checkpoint = runner.run_training(name, arguments)
            arguments = [*config_arguments, *common, "--checkpoint", str(checkpoint), "--search-thresholds"]
            directory = runner.run_inference(f"{name}-{split}", [*arguments, "--split", split])
            return _score_once(data, directory, options.protocol, split)

        pool = ThreadPoolExecutor(len(devices))
        try:
            jobs = {job: pool.submit(evaluate_head, *job) for job in product(dict.fromkeys(seeds), HEADS)}
            results = {job: future.result() for job, future in jobs.items()}
        finally:
            pool.shutdown(cancel_futures=True)
        table = format_table({head: {seed: results[seed, head] for seed in seeds} for head in HEADS})
        with atomic_output(output / f"table-{split}.md", overwrite=True) as temporary_path:
            temporary_path.write_text(table + "\n")
    return table


def _resolve_sam_path(config: dict[str, Any], checkout: Path) -> list[str]:
    """Return the override that makes a local SAM_CKPT_PATH absolute, since the stages run in another directory."""
    name = config.get("SAM_CKPT_PATH")
    paths = [base / name for base in (Path.cwd(), checkout.resolve()) if name and (base / name).exists()]
    return [f"SAM_CKPT_PATH={json.dumps(str(path), ensure_ascii=False)}" for path in paths[:1]]


def _resolve_devices(devices: Sequence[str]) -> list[str]:
    if devices and set(devices) == {"cpu"}:
        return list(devices)
    import torch

    available = [str(index) for index in range(torch.cuda.device_count())]
    if unknown := set(devices) - {"cpu", *available}:
        raise InputError(f"--device {min(unknown)}: is not available. Use one of {', '.join([*available, 'cpu'])}.")
    return list(devices) or available or ["cpu"]


def _score_once(data: Path, run_directory: Path, protocol: str, split: str) -> Scores:
    path = run_directory / "scores.json"
    if not path.exists():
        summary = score_files(data, run_directory / "graph", protocol, split=SPLITS[split])
        with atomic_output(path) as temporary_path:
            temporary_path.write_text(json.dumps(summary.to_dict()))
    return json.loads(path.read_bytes())
