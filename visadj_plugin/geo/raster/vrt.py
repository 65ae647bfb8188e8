"""The parts of a VRT mosaic: the position of each file, and each tile as a VRT document of its own."""

import os
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, fromstring, tostring

import numpy as np
from affine import Affine
from rasterio.io import DatasetReader

from visadj_plugin.geo.raster.dataset import open_dataset

MAX_VRT_DEPTH = 8


class _Tile(NamedTuple):
    """A VRT `element` that is reduced to one tile, and the tile's `box` (x0, y0, x1, y1) in that VRT's pixels."""

    element: Element
    box: tuple[float, ...]


class Placement(NamedTuple):
    """A file of a VRT, and the boxes (x0, y0, x1, y1) in the file and in the VRT that correspond."""

    name: str
    source_box: tuple[float, ...]
    box: tuple[float, ...]

    def transform_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Convert `boxes` [N, 4] from the file's pixels to those of the VRT, and clip them to `box`."""
        x, y = (np.interp(boxes[:, axis::2], self.source_box[axis::2], self.box[axis::2]) for axis in (0, 1))
        return np.stack([x, y], axis=-1).reshape(-1, 4)

    def swap_boxes(self) -> "Placement":
        """Return the placement that converts from the VRT's pixels to those of the file."""
        return Placement(self.name, self.box, self.source_box)


def is_vrt(path: str) -> bool:
    """Return whether `path` is a local VRT file, by the test of GDAL's driver."""
    if not os.access(path, os.R_OK) or not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return b"<VRTDataset" in file.read(1024)


def list_placements(vrt: DatasetReader) -> list[Placement]:
    """Return the distinct placements in all bands, or none if the dataset is not a VRT mosaic."""
    root = _parse_mosaic(vrt)
    return [] if root is None else list(dict.fromkeys(map(_parse_placement, _find_sources(root))))


def iter_vrt_tiles(vrt: DatasetReader) -> Iterator[tuple[str, list[int]]]:
    """Yield the document and the box (x0, y0, x1, y1) of each tile, through nested VRTs, with the topmost first.

    A document covers only its box, and keeps the VRT's band mapping, scaling and nodata. Nothing is yielded for
    a dataset that is not a VRT mosaic.
    """
    for element, exact_box in reversed(_split_dataset(vrt, ())):
        x0, y0, x1, y1 = box = np.round(exact_box).clip(0, [vrt.width, vrt.height] * 2).astype(int).tolist()
        if x0 < x1 and y0 < y1:
            element.attrib.update(rasterXSize=str(x1 - x0), rasterYSize=str(y1 - y0))
            if (transform := element.find("GeoTransform")) is not None:
                transform.text = ",".join(map(str, (vrt.transform @ Affine.translation(x0, y0)).to_gdal()))
            for rectangle in element.iter("DstRect"):
                x, y, _, _ = _parse_box(rectangle)
                rectangle.attrib.update(xOff=str(x - x0), yOff=str(y - y0))
            yield tostring(element, "unicode"), box


def _parse_mosaic(vrt: DatasetReader) -> Element | None:
    """Return the document with absolute file names, or None unless it only copies rectangles of files."""
    if vrt.driver != "VRT" or not (document := vrt.tags(ns="xml:VRT").get("xml:VRT")):
        return None
    root = fromstring(document)
    for element in (root, *root.iter("VRTRasterBand")):
        if "subClass" in element.attrib:  # Warping, pansharpening or a pixel function.
            return None
        element[:] = [child for child in element if child.tag != "Metadata"]  # It can be nested to any depth.
    for source in _find_sources(root):
        file = source.find("SourceFilename")
        if file is None or source.find("SrcRect") is None or source.find("DstRect") is None:
            return None
        if file.attrib.pop("relativeToVRT", "0") == "1":
            if ":" in (name := file.text or ""):  # A subdataset, such as GPKG:tiles.gpkg:table.
                return None
            file.text = os.path.join(os.path.dirname(vrt.files[0]), name)  # noqa: PTH118, PTH120 (it may be a URL)
    return root


def _find_sources(element: Element) -> list[Element]:
    return [child for band in element.iter("VRTRasterBand") for child in band if child.tag.endswith("Source")]


def _parse_placement(source: Element) -> Placement:
    source_box, box = (_parse_box(next(source.iter(tag))) for tag in ("SrcRect", "DstRect"))
    return Placement(source.findtext("SourceFilename", ""), source_box, box)


def _parse_box(rectangle: Element) -> tuple[float, ...]:
    x, y, width, height = (float(rectangle.attrib[name]) for name in ("xOff", "yOff", "xSize", "ySize"))
    return x, y, x + width, y + height


def _split_dataset(vrt: DatasetReader, ancestors: tuple[str, ...]) -> list[_Tile]:
    """Return the tiles in drawing order, or none unless all bands consist of the same rectangles."""
    if (root := _parse_mosaic(vrt)) is None:
        return []
    split_file = cache(partial(_split_nested_file, ancestors=(*ancestors, vrt.name)))
    tiles_by_band = []
    for band in list(root.iter("VRTRasterBand")):
        sources = [child for child in band if child.tag.endswith("Source")]
        band[:] = [child for child in band if not child.tag.endswith("Source")]
        tiles_by_band.append([tile for source in sources for tile in _split_source(source, split_file)])
    if len({tuple(tile.box for tile in tiles) for tiles in tiles_by_band}) != 1:
        return []
    tiles = []
    for band_tiles in zip(*tiles_by_band, strict=True):
        element = deepcopy(root)
        for band, tile in zip(list(element.iter("VRTRasterBand")), band_tiles, strict=True):
            band.append(tile.element)
        tiles.append(_Tile(element, band_tiles[0].box))
    return tiles


def _split_nested_file(path: str, ancestors: tuple[str, ...]) -> list[_Tile]:
    if not is_vrt(path) or (path := os.path.realpath(path)) in ancestors or len(ancestors) > MAX_VRT_DEPTH:
        return []
    with open_dataset(path) as nested:
        return _split_dataset(nested, ancestors)


def _split_source(source: Element, split_file: Callable[[str], list[_Tile]]) -> Iterator[_Tile]:
    """Yield `source` or, if its file is a VRT mosaic too, one copy for each tile of that file."""
    placement = _parse_placement(source)
    if not (nested_tiles := split_file(placement.name)):
        yield _Tile(source, placement.box)
    for tile in nested_tiles:
        # GDAL accepts a document instead of a file name.
        next(source.iter("SourceFilename")).text = tostring(tile.element, "unicode")
        yield _Tile(deepcopy(source), tuple(placement.transform_boxes(np.array([tile.box])).flat))
