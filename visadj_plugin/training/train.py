"""The public training function. It imports PyTorch only after checking that it is installed."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from visadj_plugin.errors import InputError
from visadj_plugin.extras import require_extra
from visadj_plugin.files import PathLike
from visadj_plugin.model.devices import resolve_device
from visadj_plugin.model.io.source import ModelSource
from visadj_plugin.training.recipe import read_recipe_keys


def train(
    data: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    config: PathLike | dict[str, Any] | None = None,
    graph_head: str | None = None,
    init: PathLike | None = None,
    max_minutes: float | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    drawn_at: tuple[int, int] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> ModelSource:
    """Train or fine-tune a model, and save it as a model directory.

    Args:
        data: Dataset directories, model-labelled directories, or images with their labels.
        output: The model directory to write.
        config: A recipe, as a YAML file or a dict. It may have `stages`.
        graph_head: "visadj" or "toponet". Overrides the recipe.
        init: A model to fine-tune; "starter" is the shipped model.
        max_minutes: Time limit of the training steps of each stage, including those before a resume. Reading the
            data, exporting and tuning the thresholds take additional time.
        resume: Continue from the checkpoint in `output`, on the same data.
        overwrite: Replace the model files in `output`.
        device: A PyTorch device, or "auto".
        bands: The red, green and blue band numbers, counted from 1.
        gsd: Pixel size in meters of images that are not georeferenced.
        drawn_at: The (width, height) of the images that pixel labels refer to, if that differs.
        progress: Called with the number of completed steps and their total, which is an estimate with `max_minutes`.

    Returns:
        The model, in the form that `extract_roads` accepts.

    Raises:
        InputError: The data, the recipe or `output` is invalid, or the `train` extra is not installed.
    """
    require_extra("train", "Training")
    keys = read_recipe_keys(config)
    paths = [data] if isinstance(data, str) or not isinstance(data, Sequence) else list(data)
    if not paths:
        raise InputError("data is empty. Give at least one dataset directory, or an image with its labels.")
    if max_minutes is not None and not max_minutes > 0:
        raise InputError(f"max_minutes={max_minutes} must be positive.")
    from visadj_plugin.training.data.loading import ImageOptions
    from visadj_plugin.training.run import TrainingRun
    from visadj_plugin.training.stages import parse_staged_recipe, run_stages

    run = TrainingRun(
        data=paths,
        output_directory=Path(output).resolve(),
        config=config,
        graph_head=graph_head,
        init=init,
        max_minutes=max_minutes,
        resume=resume,
        overwrite=overwrite,
        device=resolve_device(device),
        image_options=ImageOptions(bands, gsd, drawn_at),
        progress=progress,
    )
    return run_stages(parse_staged_recipe(keys), run) if "stages" in keys else run.train_model()
