"""Windows of a large file that can be decoded only in whole rows: a striped TIFF, a PNG or a JPEG."""

import tempfile
import weakref
from collections import OrderedDict

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from visadj_plugin.errors import InputError
from visadj_plugin.geo.raster.bands import read_rgb
from visadj_plugin.geo.raster.dataset import CACHE_BYTES, open_dataset

_CHUNK_BYTES = 4 << 20
_MAX_STORED_ROWS = 32_768  # a row of windows and its normalization halo, for imagery as fine as 8 cm


def needs_row_store(dataset: DatasetReader) -> bool:
    """Return whether each window would decode whole rows that do not fit in GDAL's cache."""
    if _get_row_bytes(dataset) * dataset.height < CACHE_BYTES * 2 // 3:
        return False
    if dataset.driver == "VRT" and dataset.files:
        with open_dataset(dataset.files[-1]) as source:
            return source.driver != "VRT" and 4 * source.width > dataset.width and needs_row_store(source)
    return bool(dataset.block_shapes[0][1] == dataset.width)


def _get_row_bytes(dataset: DatasetReader) -> int:
    return dataset.width * dataset.count * np.dtype(dataset.dtypes[0]).itemsize


class RowStore:
    """Decodes each row once, into a temporary file. A cache in memory would grow with the image's width."""

    def __init__(self, dataset: DatasetReader, bands: list[int]):
        self._dataset, self._bands = dataset, bands
        self._chunk_height = min(max(1, _CHUNK_BYTES // _get_row_bytes(dataset)), 256)
        self._dtype = np.dtype(np.uint8)
        # For each chunk of rows, in LRU order: its file offset, and whether all its pixels are valid.
        self._chunks: OrderedDict[int, tuple[int, bool]] = OrderedDict()
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it has the lifetime of this object)
        weakref.finalize(self, self._file.close)

    def read_window(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the same as `read_rgb`."""
        x, y, width, height = map(int, window.flatten())
        self._load_chunk(y // self._chunk_height)  # sets the data type
        values, valid_mask = np.empty((height, width, 3), self._dtype), np.ones((height, width), bool)
        image_width, pixel_bytes = self._dataset.width, 3 * self._dtype.itemsize
        for row in range(height):
            chunk_index, chunk_row = divmod(y + row, self._chunk_height)
            offset, is_all_valid = self._load_chunk(chunk_index)
            self._file.seek(offset + (chunk_row * image_width + x) * pixel_bytes)
            self._file.readinto(values[row].data)
            if not is_all_valid:
                self._file.seek(offset + (self._chunk_height * pixel_bytes + chunk_row) * image_width + x)
                self._file.readinto(valid_mask[row].data)
        return values, valid_mask

    def _load_chunk(self, index: int) -> tuple[int, bool]:
        if index not in self._chunks:
            top, width = index * self._chunk_height, self._dataset.width
            window = Window(0, top, width, min(self._chunk_height, self._dataset.height - top))
            values, valid_mask = read_rgb(self._dataset, self._bands, window)
            self._dtype, is_all_valid = values.dtype, bool(valid_mask.all())
            mask_bytes = self._chunk_height * width
            value_bytes = mask_bytes * 3 * values.itemsize
            if len(self._chunks) * self._chunk_height < _MAX_STORED_ROWS:
                offset = len(self._chunks) * (value_bytes + mask_bytes)
            else:
                offset = self._chunks.popitem(last=False)[1][0]
            self._write_array(offset, values)
            if not is_all_valid:
                self._write_array(offset + value_bytes, valid_mask)
            self._chunks[index] = offset, is_all_valid
        self._chunks.move_to_end(index)
        return self._chunks[index]

    def _write_array(self, offset: int, array: np.ndarray) -> None:
        try:
            self._file.seek(offset)
            remaining = np.ascontiguousarray(array).data.cast("B")
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
        except OSError as error:
            self._chunks.clear()
            raise InputError(
                f"{self._dataset.name}: its rows cannot be decoded into {tempfile.gettempdir()} ({error.strerror}). "
                "Free disk space, set TMPDIR to a larger disk, or save the image as a tiled GeoTIFF."
            ) from error
