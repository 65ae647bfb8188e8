"""The settings that define a model besides its weights. Lengths are in pixels at the model's resolution."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from visadj_plugin.errors import InputError
from visadj_plugin.graph.road_classes import ROAD_CLASSES
from visadj_plugin.model.registry import ENCODERS, HEADS

MAX_PASS_COUNT = 4

ChannelCount = Annotated[int, Field(ge=1, le=2048)]


class Settings(BaseModel):
    """Immutable settings. An unknown key is a validation error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def format_validation_error(error: ValidationError) -> str:
    """Return one line that names each invalid key."""
    return "; ".join(
        f"unknown key '{key}'" if detail["type"] == "extra_forbidden" else f"'{key}': {detail['msg']}"
        for detail in error.errors()
        for key in [".".join(map(str, detail["loc"]))]
    )


def _check_registered(name: str, registered_names: Collection[str]) -> str:
    if name not in registered_names:
        raise ValueError(f"{name!r} is not one of {', '.join(registered_names)}")
    return name


class EncoderSettings(Settings):
    """The image encoder."""

    name: str = Field("resnet18-lite", description=f"A registered encoder: {', '.join(ENCODERS)}.")
    lora_rank: int = Field(0, ge=0, le=256, description="Rank of the LoRA adapters. 0 trains all encoder weights.")
    either_band_order: bool = Field(True, description="Sort red and blue per pixel, so RGB and BGR are equivalent.")

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        return _check_registered(name, ENCODERS)


class DecoderSettings(Settings):
    """The decoder that predicts the probability maps."""

    kind: Literal["pyramid", "sam-road"] = Field("pyramid", description="A feature pyramid, or SAM-Road's decoder.")
    widths: tuple[ChannelCount, ChannelCount, ChannelCount] = Field(
        (32, 64, 96), description="Pyramid channels at strides 4, 8 and 16."
    )
    feature_stride: Literal[4, 8, 16] = Field(8, description="Stride of the pyramid level that the graph head reads.")
    coord_conv: bool = Field(False, description="Add coordinate channels. This fixes the window size.")
    ink: bool = Field(False, description="For drawings: sharpen the road map with the foreground, a third map.")
    attributes: bool = Field(False, description="Pyramid: also predict each road's class, and whether it is a bridge.")


class NodeSettings(Settings):
    """Node detection on the probability maps."""

    junction_radius: float = Field(8, gt=0, le=256, description="Non-maximum suppression radius on the node map.")
    road_radius: float = Field(10, gt=0, le=256, description="Non-maximum suppression radius on the road map.")
    along_roads: bool = Field(True, description="Sample nodes on centerlines too. False keeps only node map peaks.")
    refine_radius: int = Field(3, ge=0, le=16, description="Radius of the soft-argmax that refines a node.")
    temperature: float = Field(0.2, gt=0, description="Temperature of the soft-argmax.")


class HeadSettings(Settings):
    """The graph head, which predicts the edges between nodes."""

    kind: str = Field("visadj", description=f"A registered graph head: {', '.join(HEADS)}.")
    neighbours: int = Field(6, ge=1, le=256, description="Candidate edges selected per node (K).")
    pool: int = Field(24, ge=1, le=1024, description="Nearest nodes from which the sampler selects K.")
    reach: float = Field(64, gt=0, le=4096, description="Maximum edge length.")
    width: int = Field(64, ge=1, le=2048, description="VisAdj: channels of a node descriptor.")
    edge_width: int = Field(64, ge=1, le=2048, description="VisAdj: channels of an edge token.")
    path_width: int = Field(32, ge=1, le=2048, description="VisAdj: channels of a path sample.")
    heads: int = Field(4, ge=1, description="VisAdj: number of attention heads.")
    topology_tokens: int = Field(16, ge=0, le=1024, description="VisAdj: learned tokens in the global stream.")
    topology_layers: int = Field(1, ge=0, le=32, description="VisAdj: transformer layers of the global stream.")
    sampler: Literal["asns", "asns-paper", "nearest", "mean", "lsp", "mst"] = Field(
        "asns", description="VisAdj: candidate sampler. mean, lsp and mst are pruning rules applied to nearest."
    )
    entmax_alpha: float = Field(1.5, gt=1, le=2, description="VisAdj: alpha of the sampler's entmax; 2 is sparsemax.")
    path_samples: int = Field(9, ge=1, le=128, description="VisAdj: samples along each candidate edge.")
    path_radius: float = Field(3, ge=0, description="VisAdj: lateral offset of the map samples beside a path.")
    path: Literal["learned", "straight", "traced"] = Field(
        "learned", description="Curve of a candidate edge. traced follows the strokes and drops pairs with none."
    )
    strip: int = Field(0, ge=0, le=32, description="VisAdj: half-width of the pixel profile across a path; 0 is none.")
    features: tuple[Literal["visual", "spatial", "topology", "strokes"], ...] = Field(
        ("visual", "spatial", "topology"),
        description="VisAdj: feature groups in an edge token. strokes, the sub-pixel stroke measures, requires traced.",
    )
    reasoning: Literal["linegt", "independent", "node-transformer"] = Field(
        "linegt", description="VisAdj: attention among incident edges, none, or among nodes."
    )
    layers: int = Field(3, ge=1, le=32, description="VisAdj: layers of the edge transformer.")
    geometry: Literal["relative", "paper"] = Field(
        "relative", description="VisAdj: paper adds absolute positions, which fixes the window size."
    )
    line_features: bool = Field(True, description="TopoNet: sample the road map along each pair, as SAM-Road++ does.")
    transposed_mask: bool = Field(False, description="TopoNet: index the road map as upstream's checkpoints expect.")

    @field_validator("kind")
    @classmethod
    def _check_kind(cls, kind: str) -> str:
        return _check_registered(kind, HEADS)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.width % self.heads or self.edge_width % self.heads:
            raise ValueError(f"width and edge_width must be multiples of heads={self.heads}")
        if self.kind == "visadj" and self.pool < self.neighbours:
            raise ValueError(f"pool={self.pool} must be at least neighbours={self.neighbours}")
        if self.kind == "visadj" and "strokes" in self.features and self.path != "traced":
            raise ValueError(f"the feature group 'strokes' requires path='traced', not {self.path!r}")
        return self


class Thresholds(Settings):
    """Thresholds of node detection, edge selection and post-processing."""

    junction: float = Field(0.3, ge=0, le=1, description="Minimum node map probability of a junction or endpoint.")
    road: float = Field(0.15, ge=0, le=1, description="Minimum road map probability of a centerline node.")
    edge: float = Field(0.3, ge=0, le=1, description="Confidence that an edge must exceed.")
    dead_end: float = Field(0.5, ge=0, le=1, description="Minimum confidence of a dangling edge.")
    detour: float = Field(0, ge=0, le=1000, description="Detour length that an edge of confidence 0.5 must save.")
    doubt: float = Field(1e6, ge=0, description="Maximum length-weighted negative log confidence of one road.")
    bridge: float = Field(0.5, ge=0, le=1, description="Bridge probability above which a crossing is no junction.")


class ModelSettings(Settings):
    """The content of `model.json`."""

    task: Literal["roads", "adjacency"] = Field("roads", description="Road extraction, or graphs from drawings.")
    resolution: float = Field(1.0, ge=0.01, le=1000, description="Ground sample distance in metres per pixel.")
    window: int = Field(256, ge=64, le=4096, multiple_of=64, description="Size of a training window.")
    normalisation: Literal["stretch", "local", "8-bit", "ink"] = Field(
        "stretch",
        description="local: a stretch by the surrounding area, with windows anchored to the map grid. "
        "stretch: percentile stretch of the scene. 8-bit: the same, but 8-bit images are unchanged. "
        "ink: a drawing is converted to dark on white and scaled to the window.",
    )
    views: int = Field(
        1, ge=1, le=MAX_PASS_COUNT, description="Test-time augmentation passes (flip and gamma) that are averaged."
    )
    zoom: float = Field(1.0, ge=1, le=2, multiple_of=0.5, description="Scale of the last of several passes.")
    rotations: int = Field(
        1, ge=1, le=4, description="Drawings: rotations by 90° that are averaged if a node or an edge is uncertain."
    )
    classes: tuple[str, ...] = Field(
        ROAD_CLASSES, description="The road classes that are extracted. A subset requires decoder.attributes."
    )
    encoder: EncoderSettings = Field(EncoderSettings(), description="The image encoder.")
    decoder: DecoderSettings = Field(DecoderSettings(), description="The decoder of the probability maps.")
    nodes: NodeSettings = Field(NodeSettings(), description="Node detection.")
    head: HeadSettings = Field(HeadSettings(), description="The graph head.")
    thresholds: Thresholds = Field(Thresholds(), description="Thresholds, tuned on the validation split.")
    calibration: tuple[float, float] = Field(
        (1.0, 0.0), description="Platt scale and shift: confidence is sigmoid(scale * logit + shift)."
    )

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        if self.task == "roads" and (self.decoder.ink or self.head.path == "traced" or self.normalisation == "ink"):
            raise ValueError("decoder.ink, head.path='traced' and normalisation='ink' require task='adjacency'")
        if (self.decoder.ink or self.decoder.attributes) and self.decoder.kind != "pyramid":
            raise ValueError("decoder.ink and decoder.attributes require decoder.kind='pyramid'")
        self._check_classes(self.classes)
        return self

    def _check_classes(self, classes: Collection[str]) -> None:
        if not classes or not set(classes) <= set(ROAD_CLASSES):
            raise InputError(f"classes={','.join(classes)!r} must be among {', '.join(ROAD_CLASSES)}.")
        if set(classes) != set(ROAD_CLASSES) and not self.decoder.attributes:
            raise InputError(f"classes={','.join(classes)!r} requires a model that predicts road classes.")

    def select_classes(self, names: Collection[str]) -> Self:
        """Return a copy that extracts only the road classes in `names`, in any letter case."""
        classes = tuple(sorted({name.strip().lower() for name in names}))
        self._check_classes(classes)
        return self.model_copy(update={"classes": classes})

    @property
    def any_window(self) -> bool:
        """Whether the model accepts any multiple of its training window size."""
        has_fixed_size = ENCODERS[self.encoder.name].is_transformer or self.decoder.coord_conv
        return not has_fixed_size and self.head.geometry == "relative"

    def replace_thresholds(self, **thresholds: float) -> Self:
        """Return a copy in which the named `thresholds` have the given values."""
        return self.model_copy(update={"thresholds": self.thresholds.model_copy(update=thresholds)})
