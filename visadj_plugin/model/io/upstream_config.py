"""The inference settings in the YAML config of a SAM-Road or SAM-Road++ checkpoint."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from visadj_plugin.errors import InputError
from visadj_plugin.model.io.documents import read_yaml
from visadj_plugin.model.settings import format_validation_error


class UpstreamConfig(BaseModel):
    """The inference keys, in upper case. The thresholds depend on the checkpoint, so they have no default."""

    model_config = ConfigDict(alias_generator=str.upper, allow_inf_nan=False)

    itsc_threshold: float = Field(ge=0, le=1)
    road_threshold: float = Field(ge=0, le=1)
    topo_threshold: float = Field(ge=0, le=1)
    itsc_nms_radius: float = Field(8, gt=0, le=256)
    road_nms_radius: float = Field(16, gt=0, le=256)
    neighbor_radius: float = Field(64, gt=0)
    max_neighbor_queries: int = Field(16, ge=1, le=256)
    patch_size: int | None = None
    toponet_version: str | None = None
    resolution: float = Field(1.0, gt=0)  # metres per pixel; not an upstream key


def read_config(path: Path) -> dict[str, Any]:
    """Return all keys of the YAML config at `path`."""
    content = read_yaml(path)
    known_keys = {"DATASET", *map(str.upper, UpstreamConfig.model_fields)}
    if not isinstance(content, dict) or not known_keys & content.keys():
        raise InputError(f"{path}: has none of SAM-Road's keys, such as ROAD_THRESHOLD. Pass its YAML config.")
    return content


def read_inference_config(path: Path, stored_config: UpstreamConfig | None = None) -> UpstreamConfig:
    """Return the inference keys of the YAML config at `path`. Keys that it lacks come from `stored_config`."""
    stored_keys = stored_config.model_dump(by_alias=True) if stored_config else {}
    try:
        return UpstreamConfig.model_validate(stored_keys | read_config(path))
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}. Correct it.") from error
