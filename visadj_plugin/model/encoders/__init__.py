"""Image encoders with one interface. Each family's library is imported on first use."""

from pkgutil import resolve_name

from visadj_plugin.errors import InputError
from visadj_plugin.model.encoders.base import Encoder
from visadj_plugin.model.io.weights import fetch_weights, read_weights
from visadj_plugin.model.registry import ENCODERS
from visadj_plugin.model.settings import EncoderSettings


def build_encoder(settings: EncoderSettings, window_size: int, weights: str | None = None) -> Encoder:
    """Return an encoder. `weights` is a path, a Hugging Face name, "default", or None for random weights."""
    encoder: Encoder = resolve_name(ENCODERS[settings.name].constructor)(settings.name, window_size)
    if source := encoder.pretrained if weights == "default" else weights:
        _load_pretrained_weights(encoder, settings.name, source)
    if settings.lora_rank:
        from peft import LoraConfig, inject_adapter_in_model

        rank = settings.lora_rank
        lora = LoraConfig(r=rank, lora_alpha=rank, target_modules=encoder.lora_targets)
        inject_adapter_in_model(lora, encoder.backbone)
    return encoder


def _load_pretrained_weights(encoder: Encoder, name: str, source: str) -> None:
    weights = encoder.convert_weights(read_weights(fetch_weights(source)))
    expected = encoder.backbone.state_dict()
    if mismatched := [key for key in expected if key not in weights or weights[key].shape != expected[key].shape]:
        raise InputError(
            f"{source}: does not contain weights for the encoder {name} ({len(mismatched)} of {len(expected)} tensors "
            f"are missing or have another shape). Its default weights are {encoder.pretrained or 'random'}."
        )
    encoder.backbone.load_state_dict({key: weights[key] for key in expected})
