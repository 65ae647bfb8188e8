"""A training recipe: the model to build, and how to fit it."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.model.io.documents import read_yaml
from visadj_plugin.model.settings import ModelSettings, Settings, format_validation_error

RecipeSource = PathLike | dict[str, Any] | None
Name = Annotated[str, Field(coerce_numbers_to_str=True)]


class Augmentation(Settings):
    """Random changes to each training crop."""

    turn: float = Field(
        0.6, ge=0, le=1, description="Probability of a random angle and scale; other crops rotate in steps of 90°."
    )
    scale: float = Field(1.25, ge=1, le=4, description="Largest factor by which a rotated crop is scaled up or down.")
    squeeze: float = Field(1.0, ge=1, le=2, description="Largest aspect ratio distortion of a rotated crop.")
    colour: float = Field(1.0, ge=0, le=2, description="Strength of color jitter, blur, sharpening and noise.")
    artefacts: float = Field(
        0.15, ge=0, le=1, description="Probability of a collar, a color seam or water beyond a straight boundary."
    )
    occlusion: float = Field(0.3, ge=0, le=1, description="Probability that patches or a strip occlude the roads.")
    shadows: float = Field(0.0, ge=0, le=1, description="Probability of synthetic shadows.")


class Losses(Settings):
    """Weights and forms of the losses."""

    node: float = Field(1.0, ge=0, description="Weight of the segmentation loss of the junction and road maps.")
    peak: float = Field(0.0, ge=0, description="Drawings: weight of the node map's largest error in each 32 px cell.")
    edge: float = Field(1.0, ge=0, description="Weight of the edge classification loss.")
    coverage: float = Field(0.2, ge=0, description="Weight of the loss of the ASNS neighbor scores.")
    bend: float = Field(0.05, ge=0, description="Weight of the regression loss of each edge's curve offset.")
    road_class: float = Field(0.15, ge=0, description="Weight of the road class loss, where labels have a class.")
    bridge: float = Field(0.3, ge=0, description="Weight of the bridge loss, where labels have a bridge field.")
    teacher_maps: float = Field(0.5, ge=0, description="Weight of the segmentation loss on the maps of `teacher`.")
    teacher_features: float = Field(1.0, ge=0, description="Weight of the regression loss on `teacher`'s features.")
    cross_entropy: float = Field(2.0, ge=0, description="Cross-entropy term of the segmentation loss (paper: 0.5).")
    squared_error: float = Field(0.0, ge=0, description="Squared error term of the segmentation loss (paper: 0.5).")
    dice: float = Field(1.0, ge=0, description="Dice term of the segmentation loss (paper: 0).")
    foreground: float = Field(2.0, gt=0, description="Weight of positive pixels in the cross-entropy term.")
    focal_alpha: float = Field(0.5, gt=0, lt=1, description="Weight of positive edges in the focal edge loss.")
    focal_gamma: float = Field(0.5, ge=0, description="Focusing exponent of the focal edge loss.")
    smoothing: float = Field(0.0, ge=0, lt=1, description="Label smoothing of the coverage loss.")
    coverage_form: Literal["fenchel-young", "paper"] = Field(
        "fenchel-young", description="Form of the coverage loss. The paper's has no gradient where entmax is zero."
    )


class Labels(Settings):
    """Conversion of the true graph to training targets. Lengths are in pixels."""

    road_sigma: float = Field(2.5, gt=0, le=64, description="Standard deviation of the road heatmap.")
    node_sigma: float = Field(3.5, gt=0, le=64, description="Standard deviation of the junction heatmap.")
    matching: Literal["snap", "hungarian"] = Field(
        "snap", description="Matches nodes to any point of a true road, or one to one to the true nodes."
    )
    radius: float = Field(7.0, gt=0, description="Largest distance between a node and its match.")
    teacher_forcing: float = Field(
        0.15, ge=0, le=1, description="Fraction of the steps over which true nodes are replaced by predicted nodes."
    )
    node_noise: float = Field(0.7, ge=0, description="Standard deviation of the noise added to true nodes.")
    ignore_equivalent_edges: bool = Field(
        False, description="Exclude from the edge loss the alternative edges into a junction that has no node."
    )
    incomplete_datasets: tuple[Name, ...] = Field(
        (),
        description="Directory names of datasets that omit most service roads and tracks. Their unlabelled pixels "
        "are excluded from the loss where the model predicts such a road.",
    )


class DrawingSampling(Settings):
    """For the task `adjacency`. Batches come from a replay buffer, because a new drawing costs more than a step."""

    fresh: int = Field(2, ge=1, description="New drawings for each step.")
    memory: int = Field(256, ge=1, le=100_000, description="Size of the replay buffer.")
    crop: int | None = Field(None, ge=64, multiple_of=16, description="Crop size, for a model without a graph head.")
    paper_style: float = Field(0.3, ge=0, le=1, description="Fraction of the drawings in the paper's style.")
    networkx_style: float = Field(0.03, ge=0, le=1, description="Fraction of the drawings rendered by NetworkX.")
    validation: int = Field(200, ge=1, description="Number of drawings that the thresholds are tuned on.")


class Recipe(Settings):
    """The settings of one training run."""

    model: ModelSettings = ModelSettings()
    encoder_weights: str | None = Field(
        "default", description="A file, a Hugging Face name, `default` for the encoder's own, or null for random."
    )
    teacher: str | None = Field(
        None, description="A road model, or an earlier stage, whose maps and features the model learns to reproduce."
    )
    teacher_fraction: float = Field(0.25, gt=0, le=1, description="Fraction of each batch that `teacher` runs on.")
    parts: Literal["all", "head", "head-and-attributes"] = Field(
        "all", description="Trainable modules. Other than `all`, the probability maps stay those of `--init`."
    )
    steps: int = Field(2000, ge=1, description="Number of optimizer steps.")
    batch_size: int = Field(4, ge=1, le=4096, description="Crops in each step, for each device.")
    learning_rate: float = Field(1e-3, gt=0, description="Peak learning rate of AdamW; it decays on a cosine.")
    encoder_learning_rate: float = Field(5e-4, ge=0, description="Peak learning rate of the encoder's backbone.")
    layer_decay: float = Field(
        1.0, gt=0, le=1, description="Factor on the learning rate for each transformer block below the last."
    )
    weight_decay: float = Field(0.02, ge=0, description="Weight decay of AdamW.")
    warmup: float = Field(0.03, ge=0, lt=1, description="Fraction of the run with a linearly rising learning rate.")
    validate_every: int = Field(250, ge=1, description="Steps between validations and checkpoints.")
    precision: Literal["auto", "32-true", "16-mixed", "bf16-mixed"] = Field(
        "auto", description="`auto` is mixed precision on CUDA and on CPUs with AVX-512 BF16, and otherwise 32-bit."
    )
    compile: bool = Field(False, description="Use torch.compile for augmentation and segmentation. Needs a compiler.")
    interpolate_weights: bool = Field(
        True, description="After fine-tuning, interpolate with the initial weights for the lowest validation loss."
    )
    export: bool = Field(True, description="Also save the ONNX models, which run on a CPU without PyTorch.")
    tune_thresholds: bool = Field(True, description="Calibrate confidence and tune thresholds on the validation set.")
    max_validation_pixels: int = Field(
        24_000_000, ge=1, description="Size of the random sample of the validation set that tunes the thresholds."
    )
    max_cached_pixels: int = Field(
        500_000_000, ge=0, description="Pixels kept in memory (4 bytes each, and 8 on a GPU). Others are read per crop."
    )
    devices: int = Field(1, ge=1, le=1024, description="Number of devices. More than one uses DDP.")
    loader_workers: int = Field(0, ge=0, le=1024, description="Processes that read the data.")
    seed: int = Field(0, ge=0, description="Seed of the initial weights, the crops and the augmentation.")
    balance: float = Field(
        0.35, ge=0, le=1, description="Each dataset is sampled in proportion to its area raised to this exponent."
    )
    tries: int = Field(
        1, ge=1, le=64, description="Larger values concentrate the crops on valid pixels and on dense roads."
    )
    model_labelled_fraction: float = Field(
        0.5, ge=0, lt=1, description="Fraction of the crops from model-labelled imagery, if the data includes any."
    )
    hard_negative_fraction: float = Field(
        0.0, ge=0, lt=1, description="Fraction of the crops centered on false positives of the `--init` model."
    )
    set_aside: tuple[Name, ...] = Field((), description="Names of training tiles to validate on instead.")
    exclude: tuple[Name, ...] = Field((), description="Names of tiles to use for neither training nor validation.")
    augmentation: Augmentation = Augmentation()
    losses: Losses = Losses()
    labels: Labels = Labels()
    pictures: DrawingSampling = DrawingSampling()


def merge_recipe_keys(base: Any, overrides: Any) -> Any:
    """Return `base` with the values of `overrides`, merging nested dicts."""
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {key: merge_recipe_keys(base.get(key), value) for key, value in overrides.items()}


def read_recipe_keys(source: RecipeSource) -> dict[str, Any]:
    """Return the unvalidated keys of a YAML file or a dict."""
    if source is None or isinstance(source, dict):
        return source or {}
    keys = read_yaml(Path(source))
    if keys is None:
        raise InputError(f"{source}: is empty. Omit --config to use the default recipe.")
    if not isinstance(keys, dict):
        raise InputError(f"{source}: contains a {type(keys).__name__}; expected a mapping of recipe keys.")
    return keys


def read_recipe(source: RecipeSource, base: Recipe | None = None) -> Recipe:
    """Return `base`, or the default recipe, with the keys of a YAML file or a dict."""
    keys = merge_recipe_keys((base or Recipe()).model_dump(), read_recipe_keys(source))
    try:
        return Recipe.model_validate(keys)
    except ValidationError as error:
        name = "The recipe" if isinstance(source, dict) else source
        raise InputError(f"{name}: {format_validation_error(error)}. docs/configuration.md lists the keys.") from error
