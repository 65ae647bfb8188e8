"""The public functions that convert node-link drawings to adjacency matrices."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from visadj_plugin.drawings.images import open_image, read_image
from visadj_plugin.drawings.overlay import check_overlay_format, write_overlay
from visadj_plugin.drawings.prediction import predict_drawing_graph
from visadj_plugin.drawings.result import FORMATS, DrawnGraph, check_format, sort_graph
from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike, check_distinct_outputs, check_output
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.model.io.serialization import DRAWINGS_STARTER
from visadj_plugin.model.io.source import ModelSource, find_model


def read_adjacency(
    image: PathLike | np.ndarray, *, model: PathLike | ModelSource | None = None, device: str = "auto"
) -> DrawnGraph:
    """Extract the graph from a node-link drawing.

    Args:
        image: An image file, or a uint8 array [H, W], [H, W, 3] (RGB) or [H, W, 4] (RGBA).
        model: A model directory or a Hugging Face name. None is `starter-drawings`.
        device: A PyTorch device, or "auto".

    Returns:
        The graph, with node positions in image pixels.

    Raises:
        InputError: The image or the model is invalid, or the drawing has more than 256 nodes.
    """
    pixels = read_image(image)
    predictor = Predictor.from_model(_resolve_drawing_model(model), device=device, task="adjacency")
    name = "image" if isinstance(image, np.ndarray) else str(image)
    return sort_graph(predict_drawing_graph(pixels, predictor, name))


def convert_drawings(
    images: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    model: PathLike | ModelSource | None = None,
    format: str | None = None,
    overlay: PathLike | None = None,
    overwrite: bool = False,
    device: str = "auto",
    progress: Callable[[int, int], None] | None = None,
) -> dict[Path, DrawnGraph]:
    """Extract the graph from each drawing and write it. Nothing is written unless every image can be read.

    Args:
        images: One or more image files.
        output: A file for one image, or a directory that receives `<name>.<format>` for each.
        model: A model directory or a Hugging Face name. None is `starter-drawings`.
        format: "graphml" (the default), "json" or "npz", if `output` is a directory.
        overlay: A PNG file or a directory for each graph drawn over its image.
        overwrite: Whether existing outputs are replaced.
        device: A PyTorch device, or "auto".
        progress: Called with the number of completed images and their total.

    Returns:
        The graphs, keyed by output path.

    Raises:
        InputError: An image, the model or an argument is invalid, or an output cannot be written.
    """
    paths = [Path(image) for image in (images if isinstance(images, list | tuple) else [images])]  # type: ignore[arg-type]
    outputs = _plan_output_paths(paths, Path(output), f".{(format or 'graphml').lstrip('.')}")
    overlays = [] if overlay is None else _plan_output_paths(paths, Path(overlay), "-overlay.png")
    for output_path in outputs:
        if format not in (None, check_format(output_path), check_format(output_path)[1:]):
            raise InputError(f"{output_path}: the extension does not match format={format!r}. Change one of them.")
    for output_path in overlays:
        check_overlay_format(output_path)
    _check_images(paths)
    check_distinct_outputs(*outputs, *overlays)
    source = _resolve_drawing_model(model)
    for output_path in (*outputs, *overlays):
        check_output(output_path, overwrite=overwrite, inputs=[*paths, *source.list_files()])
    graphs = {}
    for path, output_path in zip(paths, outputs, strict=True):
        graphs[output_path] = read_adjacency(path, model=source, device=device)
        if progress:
            progress(len(graphs), len(paths))
    for output_path, graph in graphs.items():
        graph.save(output_path, overwrite=overwrite)
    for path, graph, output_path in zip(paths, graphs.values(), overlays, strict=False):
        write_overlay(read_image(path), graph, output_path, overwrite=overwrite)
    return graphs


def _resolve_drawing_model(model: PathLike | ModelSource | None) -> ModelSource:
    if model is None or (model == "starter" and not Path("starter").exists()):
        model = DRAWINGS_STARTER
    source = model if isinstance(model, ModelSource) else find_model(model)
    source.check_task("adjacency")
    if source.settings.head.kind == "skeleton":
        raise InputError(
            f"{source.name}: has no graph head, so it predicts no edges. Train one with `visadj train --init`."
        )
    return source


def _plan_output_paths(images: list[Path], target: Path, suffix: str) -> list[Path]:
    """Return an output path for each image. `target` may be a directory for one image too, as a glob may match one."""
    if len(images) == 1 and target.suffix and not target.is_dir():
        return [target]
    if target.is_file() or (target.suffix.lower() in (*FORMATS, ".png") and not target.is_dir()):
        raise InputError(f"{target}: is a file name, but several images require an output directory.")
    images_by_stem: dict[str, Path] = {}
    for image in images:
        # Case-folded, because many file systems are case-insensitive.
        if (other := images_by_stem.setdefault(image.stem.casefold(), image)) is not image:
            raise InputError(f"{other} and {image}: would both be written as {image.stem}{suffix}. Rename one.")
    return [target / f"{image.stem}{suffix}" for image in images]


def _check_images(images: list[Path]) -> None:
    errors = []
    for image in images:
        try:
            with open_image(image):
                pass
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join(errors))
