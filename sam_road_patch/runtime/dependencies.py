"""The modules and weights that upstream's scripts require and a fresh clone lacks."""

import hashlib
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from visadj_plugin.caching import get_cache_directory
from visadj_plugin.errors import InputError
from visadj_plugin.files import atomic_output


def install_import_shims() -> None:
    """Alias `sam.segment_anything` to the installed package and stub `vitdet`, unless they are importable."""
    if "sam.segment_anything" not in sys.modules and not (find_spec("sam") and find_spec("sam.segment_anything")):
        import_module("segment_anything")
        if not find_spec("sam"):
            sys.modules["sam"] = ModuleType("sam")
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "segment_anything":
                sys.modules[f"sam.{name}"] = module
    try:
        import_module("vitdet")
    except ImportError:
        sys.modules["vitdet"] = stub = ModuleType("vitdet")
        vars(stub)["VITBEncoder"] = _raise_missing_detectron2


def _raise_missing_detectron2(*args: Any, **kwargs: Any) -> None:
    raise InputError("NO_SAM: true needs detectron2, which is not installed. Install it, or set NO_SAM to false.")


def resolve_sam_checkpoint(source: str) -> Path:
    """Return a checkpoint in Meta's format: `source` itself, or a cached conversion of a Hugging Face model."""
    import torch

    from visadj_plugin.model.encoders.vit import rename_vit_keys
    from visadj_plugin.model.io.weights import fetch_weights, read_weights

    path = fetch_weights(source)
    weights = read_weights(path)
    if not weights.keys() & {"image_encoder.pos_embed", "vision_encoder.pos_embed"}:
        raise InputError(
            f"{source}: contains no SAM encoder. Set SAM_CKPT_PATH to facebook/sam-vit-base, or to its file."
        )
    if path.suffix != ".safetensors":
        return path
    file_signature = hashlib.sha256(repr((path.resolve(), path.stat().st_mtime_ns)).encode()).hexdigest()[:16]
    if not (cached_path := get_cache_directory() / "sam-road" / f"sam-{file_signature}.pth").exists():
        encoder_state = rename_vit_keys(
            {key: value for key, value in weights.items() if key.startswith(("vision_", "image_"))}
        )
        with atomic_output(cached_path, overwrite=True) as temporary_path:
            torch.save({f"image_encoder.{key}": value for key, value in encoder_state.items()}, temporary_path)
    return cached_path
