"""Construct upstream's model class with the selected head, load a checkpoint, and freeze modules."""

import io
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import torch

from sam_road_patch.options import Options
from sam_road_patch.runtime.adapters import DeviceAgnosticSampler, DisabledHead, PassThroughSampler, VisAdjAdapter
from sam_road_patch.runtime.dependencies import resolve_sam_checkpoint
from sam_road_patch.runtime.embeddings import CachedEncoder
from sam_road_patch.runtime.models import CompatibilityMixin, SegmentationMixin, VisAdjMixin
from visadj_plugin.errors import InputError
from visadj_plugin.model.encoders.vit import encode_image
from visadj_plugin.model.io.checkpoints import Checkpoint
from visadj_plugin.model.settings import HeadSettings

_MIXINS = {"skeleton": SegmentationMixin, "toponet": CompatibilityMixin, "visadj": VisAdjMixin}


def build_model(
    model_class: type, config: Any, options: Options, head: HeadSettings, *, load_sam_weights: bool
) -> CompatibilityMixin:
    """Instantiate upstream's `model_class` with `head`. The kind "skeleton" disables the head."""
    if head.kind == "visadj" and options.patch_size % 64:
        raise InputError(f"PATCH_SIZE={options.patch_size}: must be a multiple of 64 for the visadj head.")
    patched_class = type(model_class.__name__, (_MIXINS[head.kind], model_class), {})
    sam_source = config.SAM_CKPT_PATH
    try:
        if config.NO_SAM:
            net = patched_class(config)
        else:
            net = (_construct_with_sam if load_sam_weights else _construct_without_sam)(patched_class, config)
    finally:
        config.SAM_CKPT_PATH = sam_source
    net.options, net.head_settings = options, head
    if head.kind == "toponet":
        net.bilinear_sampler = DeviceAgnosticSampler(net.bilinear_sampler)
        return net
    net.bilinear_sampler = PassThroughSampler()
    if head.kind == "visadj":
        losses, labels = options.visadj.losses, options.visadj.labels
        net.topo_net = VisAdjAdapter(options.patch_size, head, losses=losses, labels=labels)
    else:
        net.topo_net = DisabledHead(net.topo_net)
    return net


def _construct_with_sam(model_class: type, config: Any) -> Any:
    source = config.SAM_CKPT_PATH or "facebook/sam-vit-base"
    config.SAM_CKPT_PATH = str(resolve_sam_checkpoint(source))
    net = model_class(config)
    if "image_encoder.pos_embed" not in net.matched_param_names:
        raise InputError(f"{source}: SAM_CKPT_PATH does not match SAM_VERSION={config.SAM_VERSION}.")
    return net


def _construct_without_sam(model_class: type, config: Any) -> Any:
    """Upstream's constructor always opens SAM_CKPT_PATH, so it is pointed at a stub that matches no parameter."""
    with tempfile.TemporaryDirectory() as temporary_directory, redirect_stdout(io.StringIO()):
        config.SAM_CKPT_PATH = str(Path(temporary_directory, "stub.pth"))
        grid_size = config.PATCH_SIZE // 16
        torch.save({"image_encoder.pos_embed": torch.zeros(1, grid_size, grid_size, 0)}, config.SAM_CKPT_PATH)
        net = model_class(config)
    # Upstream's optimizer includes only the encoder parameters in this set.
    net.matched_param_names = {name for name, _ in net.named_parameters() if name.startswith("image_encoder.")}
    return net


def load_weights(net: CompatibilityMixin, checkpoint: Checkpoint, *, require_head: bool) -> None:
    """Load `checkpoint`. Unless `require_head`, a head of another architecture keeps its random initialization."""
    stored, current = checkpoint.head, net.head_settings
    is_same_head = stored.kind == current.kind != "skeleton" and stored.line_features == current.line_features
    states = [net.state_dict(), checkpoint.weights]
    if not (is_same_head or require_head):
        states = [{key: value for key, value in state.items() if not key.startswith("topo_net.")} for state in states]
    expected_shapes, stored_shapes = ({(key, value.shape) for key, value in state.items()} for state in states)
    if mismatched_keys := sorted({key for key, _ in expected_shapes ^ stored_shapes}):
        raise InputError(
            f"{checkpoint.path}: does not match the config's model ({len(mismatched_keys)} tensors, such as "
            f"{mismatched_keys[0]}). Use the checkout, SAM_VERSION, PATCH_SIZE and LoRA keys that it was trained with."
        )
    net.load_state_dict(states[1], strict=False)


def freeze_modules(net: Any, fit: str) -> None:
    """Freeze the modules that `--fit` and the config exclude, and cache the embeddings of a frozen encoder."""
    config, options, encoder = net.config, net.options, net.image_encoder
    for name, module in net.named_children():
        if fit == ("maps" if name == "topo_net" else "head"):
            module.requires_grad_(False)
    if config.FREEZE_ENCODER and not config.ENCODER_LORA:
        encoder.requires_grad_(False)  # Upstream computes these gradients but never applies them.
    if config.NO_SAM:
        return
    if options.frozen_blocks:
        for module in (encoder.patch_embed, encoder.pos_embed, *encoder.blocks[: options.frozen_blocks]):
            module.requires_grad_(False)
    if options.cache_embeddings and not any(parameter.requires_grad for parameter in encoder.parameters()):
        crops_repeat = options.window_pool is not None and not (fit == "maps" and options.maps.augment)
        encoder.forward = CachedEncoder(encoder, options.cache_embeddings, cache_training=crops_repeat)
    elif fit == "maps":
        encoder.forward = partial(encode_image, encoder)  # Identical outputs at two thirds of the cost.
