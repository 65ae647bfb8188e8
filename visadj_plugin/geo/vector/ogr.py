"""Reading through GDAL's vector drivers, with one permitted driver per format and no network access."""

import json
import logging
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pyproj import CRS

from visadj_plugin.files import list_sidecar_files
from visadj_plugin.geo.columns import normalize_column
from visadj_plugin.geo.vector.apls_json import parse_apls_json
from visadj_plugin.geo.vector.gdal_access import block_network_access, identify_driver
from visadj_plugin.geo.vector.layer import Layer, concatenate_layers

log = logging.getLogger(__name__)

# GDAL selects a driver by content, and some drivers open other files, send requests or start programs.
DRIVERS = {
    ".gpkg": ("GPKG",),
    ".sqlite": ("SQLite", "GPKG"),
    ".fgb": ("FlatGeobuf",),
    ".shp": ("ESRI Shapefile",),
    ".gdb": ("OpenFileGDB",),
    ".kml": ("LIBKML", "KML"),
}
_GEOMETRY_TYPE_PATTERNS = {1: "Line|Curve|Unknown|Collection", 2: "Polygon|Surface|Unknown|Collection"}
_KML_DISPLAY_FIELDS = ("altitudeMode", "tessellate", "extrude", "visibility", "drawOrder", "icon")
_SINGLE_VERTEX_LINE_WKB = re.compile(rb"\x01\x02\0\0\0\x01\0\0\0(.{16})", re.DOTALL)
_NON_WHITESPACE = re.compile(r"\S")


class LayerChoiceError(Exception):
    """No unique layer matches. The arguments are the names of the candidate layers."""


def list_ogr_layers(path: Path, dimension: int) -> list[str]:
    """Return the layers that may contain lines (`dimension` 1) or polygons (2)."""
    with _open_dataset(path, DRIVERS[path.suffix.lower()]) as dataset_name:
        return _list_layers(dataset_name, dimension)


def read_ogr(path: Path, layer_name: str | None, dimension: int) -> Layer:
    """Read the layer `layer_name`, or else the only layer with geometries of `dimension`."""
    with _open_dataset(path, DRIVERS[path.suffix.lower()]) as dataset_name:
        if path.suffix.lower() == ".shp":
            _check_shapefile_size(path)
        names: list[Any] = _list_layers(dataset_name, dimension)
        if layer_name and layer_name.lower() not in map(str.lower, names):
            raise LayerChoiceError(*names)
        names = [layer_name] if layer_name else names or [None]
        if path.suffix.lower() == ".kml":  # KML folders group features for display, and GDAL lists each as a layer.
            layer = concatenate_layers([_read_features(dataset_name, name) for name in names])
            attributes = {name: values for name, values in layer.attributes.items() if name not in _KML_DISPLAY_FIELDS}
            return replace(layer, attributes=attributes)
        if len(names) > 1:
            raise LayerChoiceError(*names)
        return _read_features(dataset_name, names[0])


def read_json(path: Path, layer_name: str | None, dimension: int) -> Layer:
    """Read GeoJSON, a GeoJSON sequence, or the graph JSON of the Go APLS tool."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    text = path.read_text(encoding)
    header, document_count, vertex_count = _scan_json(text)
    if isinstance(header, list):
        return parse_apls_json(header)
    driver = "GeoJSONSeq" if document_count > 1 or text.startswith("\x1e") else "GeoJSON"
    with ExitStack() as stack:
        utf8_path = path
        if encoding != "utf-8":
            utf8_path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "layer.json")
            utf8_path.write_text(text, encoding="utf-8", newline="")
        with _open_dataset(utf8_path, (driver,), prefix=f"{driver}:") as dataset_name:
            layer = _read_features(dataset_name, None)
    if (missing_count := vertex_count - shapely.get_num_coordinates(layer.geometries).sum()) > 0:
        raise ValueError(f"{missing_count} vertices are in lines whose positions are not all pairs of numbers")
    # GDAL reports WGS 84 for every file without a `crs` member.
    if "coordinate_space" in header:
        return replace(layer, crs=None, in_pixels=header["coordinate_space"] == "pixels")
    if not header.get("crs") and (np.abs(shapely.get_coordinates(layer.geometries)) > (360, 90)).any():
        log.warning("%s: declares no CRS, and its coordinates exceed the range of degrees; crs is None.", path)
        return replace(layer, crs=None)
    return layer


def _check_shapefile_size(path: Path) -> None:
    """Raise ValueError for a truncated .shp file, whose missing geometries GDAL returns as null."""
    with path.open("rb") as file:
        expected_size = 2 * int.from_bytes(file.read(28)[24:], "big")
    if path.stat().st_size < expected_size:
        raise ValueError(f"its header declares {expected_size:,} bytes, but it has {path.stat().st_size:,}")


def _scan_json(text: str) -> tuple[Any, int, int]:
    """Return the first JSON document without its features, the document count and the count of line vertices.

    pyogrio does not expose top-level members, and GDAL skips invalid records and coordinates without an error.
    """
    decoder = json.JSONDecoder(object_hook=_reduce_feature)
    text = text.replace("\x1e", " ").strip()
    header, position = decoder.raw_decode(text)
    documents = [header]
    while match := _NON_WHITESPACE.search(text, position):
        document, position = decoder.raw_decode(text, match.start())
        documents.append(document)
    return header, len(documents), 0 if isinstance(header, list) else sum(map(_count_line_vertices, documents))


def _reduce_feature(members: dict[str, Any]) -> dict[str, Any]:
    """Replace a feature's geometry and properties with its vertex count, to limit the memory use."""
    if members.get("type") != "Feature":
        return members
    members["vertex_count"] = _count_line_vertices(members.pop("geometry", None))
    members.pop("properties", None)
    return members


def _count_line_vertices(members: dict[str, Any] | None) -> int:
    if not members:
        return 0
    match members["type"].lower():
        case "featurecollection":
            return sum(map(_count_line_vertices, members["features"]))
        case "feature" if members["type"] == "Feature":  # GDAL skips a feature with any other spelling.
            return members["vertex_count"]
        case "linestring":
            return len(members["coordinates"])
        case "multilinestring":
            return sum(map(len, members["coordinates"]))
        case "geometrycollection":
            return sum(map(_count_line_vertices, members["geometries"]))
        case "point" | "multipoint" | "polygon" | "multipolygon":
            return 0
    raise ValueError(f"unknown GeoJSON type {members['type']!r}")


@contextmanager
def _open_dataset(path: Path, drivers: tuple[str, ...], prefix: str = "") -> Iterator[str]:
    """Yield the name under which one of `drivers` opens `path`. Network access is blocked inside the block."""
    path = path.absolute()
    with ExitStack() as stack, block_network_access():
        if "!" in str(path):  # pyogrio parses "!" as the separator of an archive and its member.
            directory = stack.enter_context(tempfile.TemporaryDirectory())
            for file in (path, *list_sidecar_files(path)):
                copy = shutil.copytree if file.is_dir() else shutil.copyfile
                copy(file, Path(directory, file.name.replace("!", "_")))
            path = Path(directory, path.name.replace("!", "_"))
        if (driver := identify_driver(f"{prefix}{path}")) not in drivers:
            raise ValueError(f"expected the format {drivers[0]}, but the content is {driver or 'unrecognized'}")
        yield f"{prefix}{path}"


def _list_layers(dataset_name: str, dimension: int) -> list[str]:
    import pyogrio

    with warnings.catch_warnings(action="ignore"):  # pyogrio warns that it drops M values.
        layers = pyogrio.list_layers(dataset_name)
    pattern = _GEOMETRY_TYPE_PATTERNS[dimension]
    return [name for name, geometry_type in layers if re.search(pattern, geometry_type or "")]


def _read_features(dataset_name: str, layer_name: str | None) -> Layer:
    import pyogrio

    read = partial(pyogrio.raw.read, dataset_name, layer=layer_name, force_2d=True, datetime_as_string=True)
    with warnings.catch_warnings(action="ignore"):  # About M values, duplicate IDs and similar.
        try:
            metadata, _, wkb, fields = read()
        except UnicodeDecodeError:  # A wrongly declared encoding of the attributes does not affect the geometries.
            metadata, _, wkb, fields = read(encoding="ISO-8859-1")
    if wkb is None:
        raise ValueError("the layer has no geometry column")
    crs = CRS.from_user_input(metadata["crs"]).to_2d() if metadata["crs"] else None
    if crs is not None and crs.name.lower().startswith("undefined"):
        crs = None
    attributes = dict(
        zip(metadata["fields"].tolist(), map(_restore_field_type, fields, metadata["dtypes"]), strict=True)
    )
    return Layer(_parse_wkb(wkb), attributes, crs)


def _restore_field_type(values: np.ndarray, dtype: str) -> np.ndarray:
    """Undo pyogrio's conversion to float of an integer or boolean field that has nulls."""
    if values.dtype.kind == "f" and dtype.startswith(("int", "bool")):
        restored = np.nan_to_num(values).astype(dtype).astype(object)
        restored[np.isnan(values)] = None
        return restored
    return normalize_column(values)


def _parse_wkb(wkb: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        geometries = shapely.from_wkb(wkb, on_invalid="fix")
    # Clipping can produce single-vertex lines, for which GEOS rejects the whole feature. Repeat that vertex.
    for index in np.flatnonzero(shapely.is_missing(geometries) & wkb.astype(bool)):
        repaired_wkb = _SINGLE_VERTEX_LINE_WKB.sub(lambda match: b"\1\2\0\0\0\2\0\0\0" + match[1] * 2, wkb[index])
        geometries[index] = shapely.from_wkb(repaired_wkb, on_invalid="fix")
    return geometries
