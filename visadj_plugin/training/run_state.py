"""What a training run stores besides its weights, and the checks on its output directory."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from torch import Tensor

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike, check_output
from visadj_plugin.model.io.migration import FORMAT_VERSION, TRAINING_RECORD, migrate_training_checkpoint
from visadj_plugin.model.io.serialization import MODEL_FILES
from visadj_plugin.model.io.weights import read_checkpoint
from visadj_plugin.training.recipe import Recipe, read_recipe

CHECKPOINT = Path("training", "last.ckpt")
STALE_MARKER = Path("training", "last.ckpt.stale")  # exists while CHECKPOINT belongs to a run that was overwritten
_OUTPUT_FILES = (*MODEL_FILES, CHECKPOINT)


@dataclass
class RunState:
    """The state that a resumed run needs to equal an uninterrupted one.

    `start` is the weights before fine-tuning, and `false_positives` the result of hard negative mining.
    """

    data_fingerprint: str | None = None
    time_limit: float | None = None
    elapsed_seconds: float = 0.0
    start: dict[str, Tensor] | None = None
    false_positives: Tensor | None = None

    def build_checkpoint_entry(self, recipe: Recipe) -> dict[str, Any]:
        """Return the checkpoint's entry for this state and `recipe`."""
        return {"format_version": FORMAT_VERSION, "recipe": recipe.model_dump(mode="json"), **vars(self)}


def read_run_state(output_directory: Path) -> tuple[Recipe, RunState]:
    """Return the recipe and the state in the checkpoint of `output_directory`."""
    path = output_directory / CHECKPOINT
    checkpoint = read_checkpoint(path)
    entry = checkpoint.get(TRAINING_RECORD)
    if not isinstance(entry, dict) or not isinstance(entry.get("recipe"), dict):
        raise InputError(f"{path}: is not a checkpoint of `visadj train`. Restore it, or train with --overwrite.")
    migrate_training_checkpoint(checkpoint, path)
    state = RunState(**{field.name: entry[field.name] for field in fields(RunState) if field.name in entry})
    return read_recipe(entry["recipe"]), state


def check_output_directory(
    output_directory: Path, *, resume: bool, overwrite: bool, inputs: Sequence[PathLike] = ()
) -> None:
    """Raise InputError if `resume` has no checkpoint, or if training would replace files without `overwrite`."""
    if resume and not (output_directory / CHECKPOINT).is_file():
        raise InputError(f"{output_directory}: has no {CHECKPOINT} to resume from. Run again without --resume.")
    if resume and (output_directory / STALE_MARKER).exists():
        raise InputError(
            f"{output_directory}: the last run stopped before its first checkpoint, and {CHECKPOINT} belongs to the "
            "previous run. Run again with --overwrite."
        )
    existing_files = [str(name) for name in _OUTPUT_FILES if (output_directory / name).exists()]
    if existing_files and not (resume or overwrite):
        raise InputError(
            f"{output_directory}: already contains {', '.join(existing_files)}. "
            "Pass --resume to continue training, or --overwrite to replace the files."
        )
    for name in _OUTPUT_FILES:
        check_output(output_directory / name, overwrite=True, inputs=inputs)
