"""Soft targets for unlabelled imagery, from any model, in the layout of `model_labels.py`."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import batched, product
from pathlib import Path

import cv2
import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.extraction.imagery import open_for_model
from visadj_plugin.files import PathLike, atomic_output, check_output
from visadj_plugin.geo.raster.dataset import RASTER_SUFFIXES
from visadj_plugin.geo.raster.scene import Scene
from visadj_plugin.geo.raster.stretch import NODATA_GRAY
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.inference.windows import Window, WindowPixels
from visadj_plugin.model.attributes import ATTRIBUTE_CHANNELS, decode_attributes
from visadj_plugin.model.devices import get_thread_count
from visadj_plugin.model.io.source import ModelSource, find_model
from visadj_plugin.training.data.model_labels import MANIFEST_FILE, Manifest

_CHIP_SIZE = 1536
_CHIPS_PER_BATCH = 8
_NOISE_FLOOR = 4  # of 255; lower probabilities are written as 0, which compresses far better
_ATTRIBUTE_FLOOR = 50  # of 255; attributes are unknown where the road probability is lower


@dataclass(frozen=True)
class _Chip:
    """Normalized pixels, and the `path` of the chip's files relative to `images/` and `maps/`."""

    path: Path
    image: np.ndarray
    valid_mask: np.ndarray


def label_imagery(
    images: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    model: PathLike | ModelSource | None = None,
    gsd: float | None = None,
    bands: Sequence[int] | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Path:
    """Write a model's probability maps of imagery as a model-labelled dataset, which `train` accepts.

    Args:
        images: Image files, or directories that are searched recursively.
        output: The directory to write. It gets `images/`, `maps/` and a manifest.
        model: A model directory, a checkpoint or a Hugging Face name. The default is the starter model.
        gsd: Pixel size in meters of images that are not georeferenced.
        bands: The red, green and blue band numbers, counted from 1.
        device: A PyTorch device, or "auto".
        overwrite: Replace files in `output`.
        progress: Called with the number of completed images and their total.

    Returns:
        The output directory.

    Raises:
        InputError: An image or the model cannot be read, or an output file exists.
    """
    paths = [Path(images)] if isinstance(images, str) or not isinstance(images, Sequence) else list(map(Path, images))
    directory = Path(output).resolve()
    files = _list_images(paths, directory)
    check_output(directory / MANIFEST_FILE, overwrite=overwrite, inputs=paths)
    source = model if isinstance(model, ModelSource) else find_model(model)
    predictor = Predictor.from_model(source, device=device)
    write_chip = partial(_write_chip, directory, overwrite)
    with ThreadPoolExecutor(get_thread_count()) as executor:
        for index, names in enumerate(batched(files, _CHIPS_PER_BATCH * 4)):
            scenes = executor.map(
                lambda name: open_for_model(files[name], source.settings, bands=bands, gsd=gsd), names
            )
            jobs = (job for name, scene in zip(names, scenes, strict=True) for job in _plan_chips(name, scene))
            for batch in batched(jobs, _CHIPS_PER_BATCH):
                chips = [chip for chip in executor.map(lambda job: job(), batch) if chip.valid_mask.any()]
                list(executor.map(write_chip, chips, _predict_planes(predictor, chips)))
            if progress:
                progress(index * _CHIPS_PER_BATCH * 4 + len(names), len(files))
    with atomic_output(directory / MANIFEST_FILE, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(Manifest(resolution=source.settings.resolution).model_dump_json())
    return directory


def _list_images(paths: Sequence[Path], output_directory: Path) -> dict[Path, Path]:
    """Return each image file by its relative output path."""
    files: dict[Path, Path] = {}
    for path in paths:
        matches = [file for file in sorted(path.rglob("[!.]*")) if file.suffix.lower() in RASTER_SUFFIXES]
        if path.is_dir() and not matches:
            raise InputError(f"{path}: contains no image. Check the path.")
        for file in matches or [path]:
            name = file.relative_to(path if matches else path.parent)
            if files.setdefault(name, file) != file:
                raise InputError(f"{file}: has the same name as {files[name]}. Rename one of them.")
            if any(file.resolve().is_relative_to(output_directory / part) for part in ("images", "maps")):
                raise InputError(f"{file}: is an input inside the output {output_directory}. Choose another output.")
    return files


def _plan_chips(name: Path, scene: Scene) -> Iterator[Callable[[], _Chip]]:
    def read_chip(x: int, y: int) -> _Chip:
        width, height = min(_CHIP_SIZE, scene.grid.width - x), min(_CHIP_SIZE, scene.grid.height - y)
        return _Chip(name.with_name(f"{name.name}-{x}-{y}.png"), *scene.read_window(x, y, width, height))

    for column, row in scene.list_cells(_CHIP_SIZE).tolist():
        yield partial(read_chip, column * _CHIP_SIZE, row * _CHIP_SIZE)


def _predict_planes(predictor: Predictor, chips: Sequence[_Chip]) -> Iterator[np.ndarray]:
    """Yield each chip's uint8 planes [2 or 4, H, W], as the weighted mean over half-overlapping windows."""
    size = predictor.settings.window
    window_pixels = [_split_chip(chip, size) for chip in chips]
    predictions = (
        prediction
        for _, dense in predictor.predict_batches([pixels for windows in window_pixels for pixels in windows])
        for prediction in zip(dense.host_maps[:, :2], dense.read_features(ATTRIBUTE_CHANNELS), strict=True)
    )
    for chip, windows in zip(chips, window_pixels, strict=True):
        maps, attribute_logits = zip(*(next(predictions) for _ in windows), strict=True)
        corners = np.array([(pixels.window.x, pixels.window.y) for pixels in windows])
        height, width = chip.valid_mask.shape
        planes = (255 * _blend_windows(maps, corners)[:, :height, :width] + 0.5).astype(np.uint8)
        planes[planes < _NOISE_FLOOR] = 0
        if predictor.settings.decoder.attributes:
            stride = size // attribute_logits[0].shape[1]
            classes, bridges = decode_attributes(_blend_windows(attribute_logits, corners // stride).transpose(1, 2, 0))
            codes = np.stack([1 + classes.argmax(axis=-1), 1.5 + 254 * bridges]).astype(np.uint8)
            codes = codes.repeat(stride, 1).repeat(stride, 2)[:, :height, :width]
            planes = np.concatenate([planes, codes * (planes[1] > _ATTRIBUTE_FLOOR)])
        yield planes


def _split_chip(chip: _Chip, size: int) -> list[WindowPixels]:
    step = size // 2
    step_counts = [max(math.ceil((side - size) / step), 0) for side in chip.valid_mask.shape]
    padding = [(0, size + count * step - side) for count, side in zip(step_counts, chip.valid_mask.shape, strict=True)]
    image = np.pad(chip.image, [*padding, (0, 0)], constant_values=NODATA_GRAY)
    valid_mask = np.pad(chip.valid_mask, padding)
    return [
        WindowPixels(
            Window(x, y, size, size, (x, y, x + size, y + size)),
            image[y : y + size, x : x + size],
            valid_mask[y : y + size, x : x + size],
        )
        for y, x in product(*(range(0, count * step + 1, step) for count in step_counts))
    ]


def _blend_windows(windows: Sequence[np.ndarray], corners: np.ndarray) -> np.ndarray:
    """Return the mean of `windows` [C, S, S] at `corners` (x, y), weighted by a Hann window."""
    channel_count, size, _ = windows[0].shape
    taper = np.hanning(size + 2)[1:-1].astype(np.float32)
    weight = np.outer(taper, taper)
    width, height = corners.max(axis=0) + size
    total, weight_total = np.zeros((channel_count, height, width), np.float32), np.zeros((height, width), np.float32)
    for window, (x, y) in zip(windows, corners, strict=True):
        total[:, y : y + size, x : x + size] += weight * window
        weight_total[y : y + size, x : x + size] += weight
    return total / weight_total


def _write_chip(directory: Path, overwrite: bool, chip: _Chip, planes: np.ndarray) -> None:
    bgra = np.dstack([chip.image[..., ::-1], 255 * chip.valid_mask.astype(np.uint8)])
    for subdirectory, pixels in (("maps", np.hstack(list(planes))), ("images", bgra)):
        with atomic_output(directory / subdirectory / chip.path, overwrite=overwrite) as temporary_path:
            cv2.imencode(".png", pixels)[1].tofile(temporary_path)
