"""Fill that is not declared as nodata: collars around imagery, and gaps between the tiles of a mosaic."""

import cv2
import numpy as np

SNOW_CONTEXT_PX = 128  # margin that `mask_collars` requires around a window to tell snow from a collar

_FILL_VALUES = (0, 1, 255, 2047, 4095, 32767, 65535, -999, -9999, -32767, -32768)
_MIN_COLLAR_WIDTH = 31  # pixels; wider than a road that is overexposed or in deep shadow
_BLEND_WIDTH = 2  # pixels in which resampling mixes fill with the image
# JPEG changes flat 8-bit fill by a few levels, and by many more within one block of the image's edge.
_NOISE_TOLERANCE, _RINGING_TOLERANCE, _JPEG_BLOCK_SIZE = 3.5, 28, 16

_INTERIOR_DEPTH = 32  # pixels; imagery next to a collar extends at least this far from it, a road in snow does not
_MIN_THIN_AREA = 300  # pixels; smaller features in fill are compression noise or lettering
_SNOW_RADIUS = 96

_MIN_GAP_LENGTH_M = 96
_MIN_STRAIGHT_FRACTION = 0.7  # of a gap's outline


def find_fill_pixels(values: np.ndarray, dtype: str) -> np.ndarray:
    """Return the mask [H, W] of `values` [H, W, 3], from a file of `dtype`, that equal a common fill value."""
    return np.any([_match_value(values, fill, tolerance) for fill, tolerance in _list_fill_values(dtype)], axis=0)


def has_bright_fill(values: np.ndarray, valid_mask: np.ndarray, dtype: str) -> bool:
    """Return whether the window may contain a white collar or saturated snow."""
    lattice = _create_lattice(valid_mask.shape)
    samples = values[lattice]
    is_bright_fill = find_fill_pixels(samples, dtype) & (samples[..., 0] > 128) & valid_mask[lattice]
    return bool(cv2.erode(is_bright_fill.view(np.uint8), np.ones((2, 2), np.uint8)).any())


def mask_collars(
    values: np.ndarray, valid_mask: np.ndarray, dtype: str, *, keep_snow: bool = False, has_ringing: bool = True
) -> np.ndarray:
    """Return `valid_mask` without the fill that, with adjacent nodata and the border, covers a square of 31 px.

    Args:
        values: The window [H, W, 3].
        valid_mask: Its valid mask [H, W].
        dtype: The data type of its file.
        keep_snow: Whether bright fill stays valid around thin features, such as roads.
        has_ringing: Whether 8-bit fill may have JPEG artifacts, which are then masked too.
    """
    lattice = _create_lattice(valid_mask.shape)
    samples, has_ringing = values[lattice], has_ringing and dtype == "uint8"
    for fill, tolerance in _list_fill_values(dtype):
        is_sampled = (_match_value(samples, fill, tolerance) & valid_mask[lattice]).any()
        if not is_sampled and (not has_ringing or valid_mask.all()):
            continue
        is_fill = _match_value(values, fill, tolerance) & valid_mask
        collar = _find_covered_squares(is_fill | ~valid_mask) & is_fill
        if keep_snow and fill > 1 and collar.any():
            collar &= ~_find_snow(is_fill, valid_mask)
        if not collar.any():
            continue
        collar = collar.view(np.uint8)
        if has_ringing:
            collar = _add_ringing(collar, _match_value(values, fill, _RINGING_TOLERANCE), valid_mask, is_white=fill > 0)
        valid_mask = valid_mask & (_dilate_mask(collar & valid_mask, _BLEND_WIDTH) == 0)
    return valid_mask


def mask_gaps(values: np.ndarray, valid_mask: np.ndarray, dtype: str, pixel_size: float) -> np.ndarray:
    """Return `valid_mask` without long, narrow strips of fill with straight edges. `pixel_size` is in metres.

    It runs before resampling, which blends a narrow gap into a line that looks like a road. An overexposed road is
    kept, because vehicles, shadows and its shoulders make its outline irregular.
    """
    min_length = max(_MIN_GAP_LENGTH_M, _MIN_GAP_LENGTH_M / pixel_size)
    # Every gap crosses these rows or these columns.
    scan_lines = np.concatenate([values[::64].reshape(1, -1, 3), values[:, ::64].reshape(1, -1, 3)], axis=1)
    for fill, tolerance in _list_fill_values(dtype):
        if not _match_value(scan_lines, fill, tolerance).any():
            continue
        is_fill = (_match_value(values, fill, tolerance) & valid_mask).view(np.uint8)
        if not _find_long_outlines(is_fill, min_length):
            continue
        width = int(_MIN_COLLAR_WIDTH / pixel_size) | 1
        is_narrow = cv2.morphologyEx(is_fill, cv2.MORPH_TOPHAT, np.ones((width, width), np.uint8))
        gaps = np.zeros_like(is_narrow)
        for outline in _find_long_outlines(is_narrow, min_length):
            vertices = cv2.approxPolyDP(outline, 1.2, closed=True)[:, 0]
            lengths = np.hypot(*(vertices - np.roll(vertices, 1, axis=0)).T)
            if lengths[lengths >= min_length / 3].sum() >= _MIN_STRAIGHT_FRACTION * lengths.sum():
                cv2.drawContours(gaps, [outline], 0, (1,), cv2.FILLED)
        valid_mask = valid_mask & (_dilate_mask(cv2.bitwise_and(gaps, is_narrow), _BLEND_WIDTH) == 0)
    return valid_mask


def _find_long_outlines(mask: np.ndarray, min_length: float) -> list[np.ndarray]:
    outlines = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    return [outline for outline in outlines if max(cv2.boundingRect(outline)[2:]) >= min_length]


def _find_snow(is_fill: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Return the mask of pixels near thin features in the fill. A collar borders only wide areas of imagery."""
    is_interior = _compute_distances(is_fill) >= _INTERIOR_DEPTH
    # The factor leaves out the corners of a rectangular image, at sqrt(2) times the depth from its interior.
    is_thin = valid_mask & ~is_fill & (_compute_distances(is_interior) > 1.5 * _INTERIOR_DEPTH)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_thin.view(np.uint8))
    is_large = statistics[:, cv2.CC_STAT_AREA] >= _MIN_THIN_AREA
    return _compute_distances(is_thin & is_large[np.asarray(labels, np.int32)]) <= _SNOW_RADIUS


def _compute_distances(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the nearest true pixel of `mask`."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)


def _add_ringing(collar: np.ndarray, is_ringing: np.ndarray, valid_mask: np.ndarray, *, is_white: bool) -> np.ndarray:
    """Grow `collar` into its JPEG artifacts. Shadows resemble those of black, so they must line much of its edge."""
    edge = (_dilate_mask(collar, 1 + _BLEND_WIDTH) > collar) & valid_mask
    if is_white or np.count_nonzero(is_ringing & edge) > 0.4 * np.count_nonzero(edge):
        growth_mask = (is_ringing | ~valid_mask).view(np.uint8)
        for _ in range(_JPEG_BLOCK_SIZE):
            collar = _dilate_mask(collar, 1) & growth_mask
    return collar


def _create_lattice(shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Return the index of a lattice with points in every collar, which lets most windows skip the full search."""
    return np.ix_(*(np.r_[: size : _MIN_COLLAR_WIDTH // 2, size - 1] for size in shape))


def _list_fill_values(dtype: str) -> list[tuple[int, float]]:
    """Return (value, tolerance) of the common fill values of `dtype`."""
    if dtype == "uint8":
        return [(0, _NOISE_TOLERANCE), (255, _NOISE_TOLERANCE)]
    return [(fill, 1e-5 * abs(fill)) for fill in _FILL_VALUES]


def _match_value(values: np.ndarray, fill: float, tolerance: float) -> np.ndarray:
    tolerance = int(tolerance) if values.dtype == np.uint8 else tolerance
    return cv2.inRange(values, np.full(3, fill - tolerance, float), np.full(3, fill + tolerance, float)) > 0


def _find_covered_squares(mask: np.ndarray) -> np.ndarray:
    """Return the morphological opening. The exterior counts as true, which keeps the tip of a corner wedge."""
    radius = _MIN_COLLAR_WIDTH // 2
    padded = np.pad(mask, radius, constant_values=True).view(np.uint8)
    opened = cv2.morphologyEx(padded, cv2.MORPH_OPEN, np.ones((_MIN_COLLAR_WIDTH, _MIN_COLLAR_WIDTH)))
    return opened[radius:-radius, radius:-radius] > 0


def _dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask, np.ones((2 * radius + 1, 2 * radius + 1)))
