"""Conversion of SAM-Road and SAM-Road++ checkpoints, with either head, to a `RoadModel`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from visadj_plugin.errors import InputError
from visadj_plugin.model.encoders.vit import SIZES
from visadj_plugin.model.io.migration import (
    FORMAT_VERSION,
    PATCH_RECORD,
    TRAINING_RECORD,
    migrate_patched_checkpoint,
    rename_state_dict_keys,
)
from visadj_plugin.model.io.upstream_config import UpstreamConfig, read_inference_config
from visadj_plugin.model.io.weights import extract_state_dict, limit_parameter_count, read_checkpoint
from visadj_plugin.model.network import RoadModel
from visadj_plugin.model.settings import HeadSettings, ModelSettings, format_validation_error

RECORD = PATCH_RECORD
_SAM_ROAD_PAIR_DIM = 258  # SAM-Road's TopoNet, which has no line features
_KEY_RENAMES = (
    (r"^image_encoder\.", "encoder.backbone."),
    (r"^map_decoder\.", "decoder.layers."),
    (r"^topo_net\.(head\.)?", "head."),
)


@dataclass(frozen=True)
class Checkpoint:
    """`weights` have upstream's keys. A `head` of the kind "skeleton" means that no head was trained."""

    path: Path
    weights: dict[str, Tensor]
    head: HeadSettings
    config: UpstreamConfig | None = None  # the inference keys of the training run, if the checkpoint stores them


def build_head_record(head: HeadSettings, config: UpstreamConfig | None = None) -> dict[str, Any]:
    """Return the entry that the patch adds to a checkpoint. It has every setting, because defaults may change."""
    config_keys = config.model_dump(mode="json", by_alias=True) if config else None
    return {RECORD: {"format_version": FORMAT_VERSION, "head": head.model_dump(mode="json"), "config": config_keys}}


def open_checkpoint(path: Path) -> Checkpoint:
    """Read and migrate the checkpoint at `path`."""
    content = read_checkpoint(path)
    migrate_patched_checkpoint(content, path)
    try:
        weights = extract_state_dict(content)
        prefixes = {key.partition(".")[0] for key in weights}
    except AttributeError:
        weights, prefixes = {}, set()
    if not {"image_encoder", "topo_net"} <= prefixes:
        if prefixes & {"image_encoder", "vision_encoder"}:
            cause = "is a plain SAM checkpoint, with no road decoder"
        elif TRAINING_RECORD in content:
            cause = "is the training state of `visadj train`"
        else:
            cause = "contains no image_encoder and topo_net"
        raise InputError(f"{path}: {cause}. Pass a SAM-Road or SAM-Road++ checkpoint, or a model directory.")
    if (record := content.get(RECORD)) is None:
        return Checkpoint(path, weights, _infer_toponet_settings(path, weights))
    try:
        config = UpstreamConfig.model_validate(record["config"]) if record.get("config") else None
        return Checkpoint(path, weights, HeadSettings.model_validate(record["head"]), config)
    except (ValidationError, LookupError) as error:
        raise InputError(f"{path}: the head record is corrupt. Copy the file again.") from error


def _infer_toponet_settings(path: Path, weights: dict[str, Tensor]) -> HeadSettings:
    if (projection := weights.get("topo_net.pair_proj.weight")) is None:
        raise InputError(f"{path}: has no head record. Pass the file that train.py wrote.")
    has_line_features = projection.shape[1:] != (_SAM_ROAD_PAIR_DIM,)
    return HeadSettings(kind="toponet", line_features=has_line_features, transposed_mask=True)


def read_checkpoint_settings(path: Path, config: Path | None = None) -> ModelSettings:
    """Infer the architecture from the weights, and read thresholds, radii and resolution from `config`."""
    checkpoint = open_checkpoint(path)
    upstream = checkpoint.config if config is None else read_inference_config(config, checkpoint.config)
    if upstream is None:
        raise InputError(f"{path}: stores no thresholds. Pass its YAML config with --model-config (config in Python).")
    pos_embed = checkpoint.weights.get("image_encoder.pos_embed", torch.empty(0))
    names = [name for name, (width, *_) in SIZES.items() if pos_embed.shape[3:] == (width,)]
    for unsupported, variant in (
        (not names, "an encoder other than SAM's ViT-B, L or H"),
        ("map_decoder.0.weight" not in checkpoint.weights, "USE_SAM_DECODER"),
        (upstream.toponet_version in ("no_offset", "no_transformer"), f"TOPONET_VERSION {upstream.toponet_version}"),
    ):
        if unsupported:
            raise InputError(f"{path}: was trained with {variant}. Run it with its own inferencer.py.")
    window, head = 16 * pos_embed.shape[1], checkpoint.head.model_dump()
    if upstream.patch_size not in (None, window):
        raise InputError(
            f"{config}: has PATCH_SIZE {upstream.patch_size}, but {path} was trained at {window}. Pass its own config."
        )
    if head["kind"] == "toponet":
        head |= {"neighbours": upstream.max_neighbor_queries, "reach": upstream.neighbor_radius}
    try:
        return ModelSettings.model_validate(
            {
                "resolution": upstream.resolution,
                "window": window,
                "normalisation": "8-bit",
                "encoder": {"name": names[0], "lora_rank": 0, "either_band_order": False},
                "decoder": {"kind": "sam-road"},
                "nodes": {"junction_radius": upstream.itsc_nms_radius, "road_radius": upstream.road_nms_radius},
                "head": head,
                "thresholds": {
                    "junction": upstream.itsc_threshold,
                    "road": upstream.road_threshold,
                    "edge": upstream.topo_threshold,
                    "dead_end": 0,
                },
            }
        )
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}. Run it with its own inferencer.py.") from error


def load_checkpoint(path: Path, settings: ModelSettings | None = None) -> RoadModel:
    """Return the checkpoint as a model in evaluation mode, with LoRA adapters merged."""
    weights = rename_state_dict_keys(open_checkpoint(path).weights, _KEY_RENAMES)
    settings = settings or read_checkpoint_settings(path)
    try:
        with limit_parameter_count(weights):
            model = RoadModel(settings)
        if model.head is None:
            weights = {key: value for key, value in weights.items() if not key.startswith("head.")}
        model.load_state_dict(_merge_lora(weights))
    except (RuntimeError, KeyError, ValueError) as error:
        raise InputError(
            f"{path}: its layers are not those of SAM-Road or SAM-Road++. Run it with its own inferencer.py."
        ) from error
    if not all(weight.sum().isfinite() for weight in model.parameters()):
        raise InputError(f"{path}: contains NaN or infinite values. Use an earlier checkpoint.")
    return model.eval()


def _merge_lora(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Upstream adapts the query and value thirds of each qkv projection, with no scale."""
    merged = {key: value for key, value in weights.items() if ".qkv.linear_" not in key}
    for layer in (key.removesuffix("linear_a_q.weight") for key in weights if key.endswith("linear_a_q.weight")):
        query, value = (weights[f"{layer}linear_b_{p}.weight"] @ weights[f"{layer}linear_a_{p}.weight"] for p in "qv")
        merged[f"{layer}weight"] = weights[f"{layer}weight"] + torch.cat([query, torch.zeros_like(query), value])
    return merged
