"""The flags and config keys that the patch adds to upstream's."""

from argparse import ArgumentError, ArgumentParser
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from visadj_plugin.errors import InputError
from visadj_plugin.model.settings import HeadSettings, Settings, format_validation_error
from visadj_plugin.training.recipe import Labels, Losses

CONFIG_DIRECTORY = Path(__file__).with_name("configs")
Split = Literal["train", "validation", "test"]
ThresholdGrid = Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], Field(min_length=1)]

_OPTIONAL_UPSTREAM_KEYS = ("ENCODER_LORA", "LORA_RANK", "ENCODER_LR_FACTOR", "FOCAL_LOSS", "NO_SAM", "TOPONET_VERSION")
_COMMON_FLAGS: dict[str, dict[str, Any]] = {
    "--graph-head": {"choices": ("visadj", "toponet"), "help": "default: the checkpoint's, or else toponet"},
    "--data": {"metavar": "DIRECTORY", "help": "dataset directory; overrides DATA_DIR"},
    "--set": {"metavar": "KEY=VALUE", "nargs": "+", "action": "extend", "help": "override config keys"},
}
_FLAGS_BY_ROLE: dict[str, dict[str, dict[str, Any]]] = {
    "train": {
        "--init": {"metavar": "CKPT", "help": "checkpoint with the initial weights"},
        "--fit": {"choices": ("all", "maps", "head"), "default": "all", "help": "the trainable modules"},
        "--steps": {"type": int, "help": "optimizer step count; overrides TRAIN_EPOCHS"},
        "--output_dir": {"metavar": "NAME", "help": "write last.ckpt and metrics.csv to save/NAME"},
        "--wandb": {"action": "store_true", "help": "log to Weights & Biases, not to a CSV file"},
    },
    "test": {},
    "infer": {
        "--split": {"choices": ("train", "validation", "test"), "help": "the tiles to infer; default: test"},
        "--search-thresholds": {"action": "store_true", "help": "tune thresholds on the validation split"},
    },
}


class VisAdjOptions(Settings):
    """The sections of a training recipe that configure the VisAdj head."""

    head: HeadSettings = Field(HeadSettings(), description="The architecture of a new head.")
    losses: Losses = Field(Losses(), description="The loss weights.")
    labels: Labels = Field(Labels(), description="The matching of nodes to the true graph.")


class SegmentationOptions(Settings):
    """Options for `--fit maps`."""

    dice: bool = Field(False, description="Add a Dice and cross-entropy loss, weighted by VISADJ.losses.")
    augment: bool = Field(False, description="Apply color jitter and flips to the training crops.")


class SearchOptions(Settings):
    """The grid of `--search-thresholds`."""

    junction: ThresholdGrid = Field((0.1, 0.25, 0.5), description="Values of ITSC_THRESHOLD.")
    road: ThresholdGrid = Field((0.1, 0.2, 0.3, 0.4), description="Values of ROAD_THRESHOLD.")
    edge: ThresholdGrid = Field((0.1, 0.2, 0.35, 0.5, 0.65, 0.8), description="Values of TOPO_THRESHOLD.")
    tiles: int = Field(32, ge=1, description="Maximum number of validation tiles, spaced evenly over the split.")


class Options(BaseModel):
    """The upper-case config keys that the patch reads. The defaults preserve upstream's behavior."""

    model_config = ConfigDict(alias_generator=str.upper, frozen=True)

    dataset: Literal["cityscale", "globalscale", "globalscale_outdomain", "spacenet"] = Field(
        description="Upstream's key: the file layout and the splits."
    )
    patch_size: int = Field(ge=16, multiple_of=16, description="Upstream's key: the crop size in pixels.")
    data_dir: Path | None = Field(
        None, description="The default of --data. Without either, upstream's own paths, masks and loader are used."
    )
    train_split: Split | None = Field(None, description="The training split. Upstream uses train and validation.")
    val_split: Split | None = Field(None, description="The split of validation and of test.py. Upstream uses test.")
    epoch_windows: int | None = Field(None, ge=1, description="Training crops per epoch.")
    window_pool: int | None = Field(
        None, ge=1, description="Sample training crops from a fixed set of this size. Their nodes stay random."
    )
    min_road_share: float = Field(
        0, ge=0, le=1, description="Resample a training crop with a lower fraction of road pixels, in up to 10 tries."
    )
    frozen_blocks: int = Field(0, ge=0, description="Freeze this many initial encoder blocks, and the embeddings.")
    cache_embeddings: Literal["auto", "float32", "bfloat16"] | None = Field(
        None, description="Run a frozen encoder in this precision, and cache its output for windows that repeat."
    )
    suppress_by_score: bool = Field(False, description="Place nodes on mask peaks. Upstream's NMS ignores the scores.")
    drop_shortcuts: bool = Field(
        False, description="For either head: add edges by descending score, and skip one that doubles a short path."
    )
    detected_node_fraction: float = Field(
        0,
        ge=0,
        le=1,
        description="For either head: fraction of training crops whose nodes come from the model's masks.",
    )
    segmentation_stages: tuple[str, ...] = Field(
        (), description="For sam-road-patch table: configs of --fit maps runs whose frozen result both heads share."
    )
    seed: int | None = Field(None, ge=0, lt=2**31, description="With one seed, both heads get the same crops.")
    maps: SegmentationOptions = Field(SegmentationOptions(), description="Options for --fit maps.")
    visadj: VisAdjOptions = Field(VisAdjOptions(), description="The VisAdj head, its losses and its labels.")
    threshold_search: SearchOptions = Field(SearchOptions(), description="The grid of --search-thresholds.")

    @property
    def protocol(self) -> str:
        return "spacenet" if self.dataset == "spacenet" else "cityscale"


def read_options(config: dict[str, Any], name: object = "The config") -> Options:
    try:
        return Options.model_validate(dict(config))
    except ValidationError as error:
        raise InputError(f"{name}: {format_validation_error(error)}. docs/sam-road.md lists the keys.") from error


def add_flags(parser: ArgumentParser, role: str) -> None:
    """Add the flags for `role`. Values are stored as `patch_*`, to avoid collisions with user-defined flags."""
    group = parser.add_argument_group("sam-road-patch")
    for flag, flag_settings in (_COMMON_FLAGS | _FLAGS_BY_ROLE[role]).items():
        name = "patch_" + flag[2:].replace("-", "_")
        try:
            group.add_argument(flag, dest=name, **flag_settings)
        except ArgumentError:  # A user-defined flag of the same name takes precedence.
            parser.set_defaults(**{name: flag_settings.get("default")})
    parser.set_defaults(patch_role=role)


def find_config(name: str) -> Path:
    """Resolve `name` to a file or to a bundled config."""
    bundled_configs = {path.stem: path for path in CONFIG_DIRECTORY.glob("*.yaml")}
    if Path(name).is_file():
        return Path(name)
    if name not in bundled_configs:
        raise InputError(
            f"--config {name}: no such file. Use a YAML file, or one of {', '.join(sorted(bundled_configs))}."
        )
    return bundled_configs[name]


def apply_override(config: dict[str, Any], assignment: str) -> None:
    """Apply a KEY=VALUE `assignment` to `config`. Dots in KEY select nested sections."""
    key, separator, text = assignment.partition("=")
    *sections, leaf_key = path = key.split(".")
    if not separator or path[0] not in {*config, *_OPTIONAL_UPSTREAM_KEYS, *map(str.upper, Options.model_fields)}:
        raise InputError(f"--set {assignment}: must be KEY=VALUE, where KEY is a config key.")
    try:
        for section in sections:
            config = config.setdefault(section, {})
        # YAML 1.1 parses 1e-3 as a string.
        value = yaml.safe_load(text)
        config[leaf_key] = float(value) if isinstance(config.get(leaf_key), float) else value
    except (yaml.YAMLError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"--set {assignment}: {text!r} is not a valid value for {key}.") from error
