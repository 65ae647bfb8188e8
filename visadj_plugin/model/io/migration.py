"""The format version of all stored model data, and its migration from earlier versions.

Version 2 renames `state_dict` keys and ONNX stages. The order of parameters is unchanged, so optimizer state stays
valid. Versions 3 and 4 only add settings keys and values, which must default to the earlier behavior.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from visadj_plugin.errors import InputError

FORMAT_VERSION = 4
TRAINING_RECORD, PATCH_RECORD = "visadj", "sam_road_patch"  # checkpoint keys that contain a format_version

_KEY_RENAMES_V2 = (
    (r"\bdecoder\.narrow\.", "decoder.input_proj."),
    (r"\bdecoder\.blend\.", "decoder.fuse."),
    (r"\bstreams\.topology\.places$", "streams.topology.pos_embed"),
    (r"\basns\.preference\.", "asns.geometry_query."),
    (r"\bedge_features\.path\.describe\.", "edge_features.path.node_proj."),
    (r"\bedge_features\.path\.sideways\.", "edge_features.path.offset_mlp."),
    (r"\bedge_features\.along\.", "edge_features.path_encoder."),
    (r"\bpath_encoder\.narrow\.", "path_encoder.input_proj."),
    (r"\bpath_encoder\.places$", "path_encoder.pos_embed"),
    (r"\bpath_encoder\.across\.", "path_encoder.strip_mlp."),
    (r"\b(linegt|node_transformer)\.feed\.", r"\1.ffn."),
)
_STAGE_RENAMES_V2 = {"dense": "predict_maps", "propose": "score_neighbors", "judge": "classify_edges"}


def rename_state_dict_keys[Value](
    state_dict: Mapping[str, Value], renames: Iterable[tuple[str, str]]
) -> dict[str, Value]:
    """Return `state_dict` with each (regular expression, replacement) of `renames` applied to its keys, in order."""
    for pattern, replacement in renames:
        state_dict = {re.sub(pattern, replacement, key): value for key, value in state_dict.items()}
    return dict(state_dict)


def check_format_version(record: Any, path: object) -> int:
    """Return `record["format_version"]`, or raise InputError if it is missing or unsupported."""
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int | float) or version < 1 or version % 1 != 0:
        raise InputError(f"{path}: format_version must be a positive integer. Restore the file.")
    if version > FORMAT_VERSION:
        raise InputError(f"{path}: has format version {version}, from a later release. Upgrade visadj-road.")
    return int(version)


def migrate_state_dict[Value](state_dict: Mapping[str, Value], version: int) -> dict[str, Value]:
    """Return `state_dict` with the current keys. Its keys may have any prefix."""
    return rename_state_dict_keys(state_dict, _KEY_RENAMES_V2 if version < 2 else ())


def migrate_onnx_models(onnx_models: dict[str, bytes], version: int) -> dict[str, bytes]:
    """Return `onnx_models` with the current stage names."""
    renames = _STAGE_RENAMES_V2 if version < 2 else {}
    return {renames.get(name, name): onnx_model for name, onnx_model in onnx_models.items()}


def migrate_settings(settings: dict[str, Any], version: int) -> None:
    """Migrate serialized `ModelSettings` in place."""
    head = settings.get("head")
    # In version 1, only the VisAdj head read `path`.
    if version < 2 and isinstance(head, dict) and head.get("kind") == "toponet":
        head.pop("path", None)


def migrate_training_checkpoint(checkpoint: dict[str, Any], path: object = "checkpoint") -> None:
    """Migrate the content of `training/last.ckpt` in place. `path` is for error messages."""
    version = _migrate_checkpoint(checkpoint, TRAINING_RECORD, path)
    record = checkpoint[TRAINING_RECORD]
    migrate_settings(record.get("recipe", {}).get("model", {}), version)
    if record.get("start"):
        record["start"] = migrate_state_dict(record["start"], version)


def migrate_patched_checkpoint(checkpoint: dict[str, Any], path: object = "checkpoint") -> None:
    """Migrate a SAM-Road or SAM-Road++ checkpoint in place. One that the patch did not write is unchanged."""
    if PATCH_RECORD in checkpoint:
        migrate_settings(checkpoint[PATCH_RECORD], _migrate_checkpoint(checkpoint, PATCH_RECORD, path))


def _migrate_checkpoint(checkpoint: dict[str, Any], record_key: str, path: object) -> int:
    version = check_format_version(checkpoint.get(record_key), path)
    state_dict = checkpoint.get("state_dict")
    if isinstance(state_dict, dict) and all(isinstance(key, str) for key in state_dict):
        checkpoint["state_dict"] = migrate_state_dict(state_dict, version)
    checkpoint[record_key]["format_version"] = FORMAT_VERSION
    return version
