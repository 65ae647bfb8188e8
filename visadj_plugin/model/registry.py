"""The registry of encoders and graph heads. Constructors are named as "module:attribute" and imported on use."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class EncoderEntry:
    """A registered encoder. See `register_encoder`."""

    constructor: str
    is_transformer: bool


@dataclass(frozen=True)
class HeadEntry:
    """A registered graph head. See `register_head`."""

    constructor: str | None
    pipeline: str | None
    defaults: Mapping[str, Any]


ENCODERS: dict[str, EncoderEntry] = {}
HEADS: dict[str, HeadEntry] = {}


def register_encoder(name: str, constructor: str, *, is_transformer: bool = False) -> None:
    """Make `name` a valid value of `encoder.name`.

    Args:
        name: The name in recipes and in `model.json`.
        constructor: An `Encoder` subclass as "module:Class". It is called with `name` and the window size.
        is_transformer: If True, the encoder runs only at its training window size, and export quantizes its
            matrix products instead of its convolutions.
    """
    ENCODERS[name] = EncoderEntry(constructor, is_transformer)


def register_head(
    kind: str, constructor: str | None, pipeline: str | None = None, *, defaults: Mapping[str, Any] | None = None
) -> None:
    """Make `kind` a valid value of `head.kind`.

    Args:
        kind: The name in recipes and in `model.json`.
        constructor: A `GraphHead` subclass as "module:Class". It is called with the `HeadSettings`, the feature
            channel count, the feature stride and the window size. None means that the head has no parameters.
        pipeline: A torch-free function as "module:function", like those in `heads.pipelines`. A head without one
            overrides `GraphHead.forward`, and is not exported to ONNX.
        defaults: The values of `HeadSettings` that differ for this head in a new recipe.
    """
    HEADS[kind] = HeadEntry(constructor, pipeline, defaults or {})


def get_head_entry(kind: str) -> HeadEntry:
    """Return the registry entry of the head `kind`."""
    return HEADS[kind]


register_encoder("narrow", "visadj_plugin.model.encoders.narrow:NarrowEncoder")
for _name in ("mobilenet", "resnet18", "resnet18-lite"):
    register_encoder(_name, "visadj_plugin.model.encoders.small:SmallEncoder")
register_encoder("resnet18-slim", "visadj_plugin.model.encoders.slim:SlimEncoder")
for _size in "blh":
    register_encoder(f"sam-vit-{_size}", "visadj_plugin.model.encoders.vit:VitEncoder", is_transformer=True)
for _size in "tsbl":
    register_encoder(f"sam2-hiera-{_size}", "visadj_plugin.model.encoders.hiera:HieraEncoder", is_transformer=True)
register_encoder("sam3", "visadj_plugin.model.encoders.sam3:Sam3Encoder", is_transformer=True)
for _size in "sb":
    register_encoder(f"dinov2-{_size}", "visadj_plugin.model.encoders.dinov2:Dinov2Encoder", is_transformer=True)

_HEADS = "visadj_plugin.model.heads"
register_head("visadj", f"{_HEADS}.visadj.head:VisAdjHead", f"{_HEADS}.pipelines:run_visadj")
register_head("toponet", f"{_HEADS}.toponet:TopoNet", f"{_HEADS}.pipelines:run_toponet", defaults={"neighbours": 16})
register_head("skeleton", None)
register_head("sat2graph", f"{_HEADS}.baselines.graph_tensor:GraphTensorHead")
register_head("any2graph", f"{_HEADS}.baselines.set_prediction:SetPredictionHead")
register_head("rngdet", f"{_HEADS}.baselines.iterative:IterativeTracingHead", defaults={"neighbours": 10})
