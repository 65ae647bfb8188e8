"""Conversion of image files and arrays to RGB, as an image viewer displays them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from PIL import Image, ImageOps

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike

# Pillow would pass EPS to Ghostscript, and no input may run code.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")
MAX_PIXEL_COUNT = 150_000_000


@contextmanager
def open_image(path: PathLike) -> Iterator[Image.Image]:
    """Open an image lazily, and translate decoding errors to InputError."""
    size_error = InputError(f"{path}: has over {MAX_PIXEL_COUNT // 10**6} million pixels. Downscale it.")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXEL_COUNT:
                raise size_error
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise size_error from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{path}: is not a PNG or JPEG image. Export the drawing as PNG.") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        if cause := getattr(error, "strerror", None):
            raise InputError(f"{path}: cannot be read ({cause}). Check the path.") from error
        raise InputError(f"{path}: is truncated or corrupt ({error}). Copy or export it again.") from error


def read_image(source: PathLike | np.ndarray) -> np.ndarray:
    """Return opaque uint8 RGB [H, W, 3], with the EXIF orientation applied. An array is gray, RGB or RGBA."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim not in (2, 3) or source.shape[2:] > (4,) or not source.size:
            raise InputError(f"image has dtype {source.dtype} and shape {source.shape}. Pass uint8 gray, RGB or RGBA.")
        return _convert_to_rgb(Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source))
    with open_image(source) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return _convert_to_rgb(image)


def _convert_to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(image, np.float32))
        image = Image.fromarray(cv2.convertScaleAbs(values, alpha=255 / (float(values.max()) or 1)))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, _select_background(np.asarray(image))), image)
    return np.array(image.convert("RGB"))


def _select_background(rgba: np.ndarray) -> tuple[int, ...]:
    """Return the background color if most pixels are opaque, otherwise white or black to contrast with the lines."""
    alpha, step = np.ascontiguousarray(rgba[..., 3]), 1 + max(rgba.shape) // 256
    subsample = rgba[::step, ::step]
    if (is_opaque := subsample[..., 3] > 127).mean() > 0.5:
        return (*np.median(subsample[is_opaque][:, :3], axis=0).astype(int).tolist(), 255)
    thin_strokes = cv2.morphologyEx(alpha, cv2.MORPH_TOPHAT, np.ones((9, 9), np.uint8))
    lightness = np.mean(cv2.mean(rgba, cv2.compare(thin_strokes, np.array([32.0]), cv2.CMP_GT))[:3])
    return (255, 255, 255, 255) if lightness < 160 else (0, 0, 0, 255)
