"""The recipe and the weights that a training run starts from."""

import logging

import torch

from visadj_plugin.errors import InputError
from visadj_plugin.model.io.source import ModelSource
from visadj_plugin.model.network import RoadModel
from visadj_plugin.model.registry import get_head_entry
from visadj_plugin.model.settings import HeadSettings, Thresholds
from visadj_plugin.training.recipe import Recipe, RecipeSource, read_recipe

log = logging.getLogger(__name__)

_FINE_TUNING = {
    "steps": 450,
    "validate_every": 150,
    "learning_rate": 5e-4,
    "encoder_learning_rate": 2e-4,
    "labels": {"teacher_forcing": 0},
}
# A segmentation network that is fitted to a few square kilometers needs stronger augmentation, and then more steps.
_SEGMENTATION_FINE_TUNING = {
    "steps": 900,
    "validate_every": 300,
    "learning_rate": 1e-3,
    "encoder_learning_rate": 5e-4,
    "tries": 4,
    "augmentation": {"turn": 0.8, "scale": 1.35, "squeeze": 1.2, "shadows": 0.2, "occlusion": 0.2},
}


def resolve_recipe(
    config: RecipeSource, graph_head: str | None, stored_recipe: Recipe | None, init_source: ModelSource | None
) -> Recipe:
    """Return the recipe of a new, a fine-tuning (`init_source`) or a resumed (`stored_recipe`) run."""
    base = stored_recipe or read_recipe({"model": {"normalisation": "local"}})
    if init_source is not None:
        base = read_recipe(_FINE_TUNING, Recipe(model=init_source.settings))
        if base.model.task == "roads" and read_recipe(config, base).parts == "all":
            base = read_recipe(_SEGMENTATION_FINE_TUNING, base)
    kind = graph_head or read_recipe(config, base).model.head.kind
    if kind != base.model.head.kind:
        # Another kind of head starts from its own defaults.
        head = {**HeadSettings().model_dump(), **get_head_entry(kind).defaults}
        base = read_recipe({"model": {"head": head, "thresholds": Thresholds().model_dump()}}, base)
    recipe = read_recipe({"model": {"head": {"kind": kind}}}, read_recipe(config, base))
    has_weights = init_source is not None or stored_recipe is not None
    if recipe.parts != "all" and (kind == "skeleton" or not has_weights):
        raise InputError(f"parts={recipe.parts!r} requires a trainable graph head, and --init for the other weights.")
    if recipe.teacher and (recipe.parts != "all" or recipe.model.task != "roads"):
        raise InputError(f"teacher={recipe.teacher} requires parts='all' and model.task='roads'.")
    if recipe.hard_negative_fraction and not has_weights:
        raise InputError(f"hard_negative_fraction={recipe.hard_negative_fraction} requires a model in --init.")
    if stored_recipe and (recipe.model, recipe.parts) != (stored_recipe.model, stored_recipe.parts):
        raise InputError("--resume: the recipe's model or parts differ from those of the checkpoint. Use --init.")
    return recipe


def build_initial_model(recipe: Recipe, init_source: ModelSource | None, *, resume: bool) -> tuple[RoadModel, bool]:
    """Return the model before training, and whether all its weights are those of `init_source`."""
    torch.manual_seed(recipe.seed)
    model = RoadModel(recipe.model, None if init_source or resume else recipe.encoder_weights)
    return model, init_source is not None and _load_initial_weights(model, init_source)


def _load_initial_weights(model: RoadModel, init_source: ModelSource) -> bool:
    """Copy the weights of `init_source`. Return False if the encoder is pruned, or a layer keeps random weights."""
    pretrained_model = init_source.load_model()
    try:
        encoder_state = pretrained_model.encoder.state_dict()
        if is_pruned := model.settings.encoder.name != pretrained_model.settings.encoder.name:
            backbone_state = model.encoder.convert_weights(pretrained_model.encoder.backbone.state_dict())
            encoder_state |= {f"backbone.{key}": value for key, value in backbone_state.items()}
        model.encoder.load_state_dict(encoder_state)
        new_layers = {key: value for key, value in model.decoder.state_dict().items() if key.startswith("attributes.")}
        model.decoder.load_state_dict(new_layers | pretrained_model.decoder.state_dict())
    except RuntimeError as error:
        raise InputError(
            f"--init {init_source.name or 'starter'}: does not match the recipe's model.encoder or model.decoder. "
            "Remove those keys from the recipe."
        ) from error
    added_channel_count = model.decoder.feature_width - pretrained_model.decoder.feature_width
    is_unchanged = added_channel_count == 0 and not is_pruned
    if model.head is None:
        return is_unchanged
    source_state = pretrained_model.head.state_dict() if pretrained_model.head else {}
    target_state = model.head.state_dict()
    for key, weight in source_state.items():
        # Zero weights on new attribute channels leave the head's output unchanged.
        if (
            key in target_state
            and weight.ndim > 1
            and weight.shape[1] + added_channel_count == target_state[key].shape[1]
        ):
            padding = weight.new_zeros(len(weight), added_channel_count, *weight.shape[2:])
            source_state[key] = torch.cat([weight, padding], dim=1)
    if any(key not in source_state or source_state[key].shape != target_state[key].shape for key in target_state):
        log.info("The %s head starts from random weights.", model.settings.head.kind)
        return False
    model.head.load_state_dict({key: source_state[key] for key in target_state})
    return is_unchanged
