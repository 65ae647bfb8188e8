"""`visadj view`: alignment of imagery, roads and ground truth on one grid, and output as a map or an overlay."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from affine import Affine

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike, atomic_output, check_output
from visadj_plugin.geo.frame import Frame, has_geodetic_crs
from visadj_plugin.geo.longitudes import create_local_projection, transform_to_frame
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.projection import Roads, load_network, project_to_lonlat
from visadj_plugin.geo.raster.mosaic import Mosaic
from visadj_plugin.geo.raster.scene import Scene, open_scene
from visadj_plugin.geo.remote import remote_access
from visadj_plugin.geo.roads import RoadTable, list_roads
from visadj_plugin.graph.simplify import clip_graph
from visadj_plugin.report.content import Content
from visadj_plugin.report.overlay import write_overlay
from visadj_plugin.report.page import write_page

MAX_MAP_PIXELS = 100_000_000
MAX_OVERLAY_SIZE = 4096
_BORDER_DISTANCE_M = 3.0  # A road that ends this close to the image border is clipped, not a dead end.
_IMAGERY_MARGIN_M = 500.0
_WRITERS = {".html": write_page, ".htm": write_page, ".png": write_overlay}


def check_report_output(path: PathLike, *, overwrite: bool = False, inputs: Iterable[object] = ()) -> Path:
    """Raise InputError if `view` cannot write `path`. Call it before long computations."""
    if (suffix := Path(path).suffix.lower()) not in _WRITERS:
        raise InputError(f"{path}: unsupported extension {suffix!r}. Use .html for a map or .png for an overlay.")
    return check_output(path, overwrite=overwrite, inputs=inputs)


def view(
    image_paths: PathLike | Sequence[PathLike] | None,
    roads: Roads | PathLike,
    output: PathLike,
    *,
    truth: Roads | PathLike | None = None,
    overwrite: bool = False,
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    speeds: PathLike | Mapping[str, float] | None = None,
    allow_remote: bool = False,
) -> Path:
    """Write roads on their imagery as an offline map or a PNG overlay.

    Args:
        image_paths: The images or directories of images, to which the roads are clipped. None omits the imagery.
        roads: A road file, RoadNetwork, GeoDataFrame or OSMnx graph. The output of `diff` is colored by `status`.
        output: A `.html` file for a map, or a `.png` file for an overlay.
        truth: The ground truth, which adds the missed and false roads and, in a map, the scores.
        overwrite: Whether to replace an existing `output`.
        bands: The one-based indices of the red, green and blue bands, or of one gray band.
        gsd: The pixel size in metres of an image without georeferencing. The default is that of `roads`, or 1.
        speeds: The speed table for travel times, as in `RoadNetwork.with_speeds`.
        allow_remote: Whether rasters may be URLs or refer to the network.

    Returns:
        The output path.

    Raises:
        InputError: An input is invalid, no road lies on the imagery, or `output` cannot be written or is an input.
    """
    inputs: list[object] = [roads, truth, speeds]
    output = check_report_output(output, overwrite=overwrite, inputs=inputs)
    write_report = _WRITERS[output.suffix.lower()]
    is_overlay = write_report is write_overlay
    with remote_access(allow_remote):
        if image_paths is None:
            title, frame = _get_name(roads, "Roads"), _create_grid(load_network(roads))
        else:
            default_gsd = roads.frame.unit if isinstance(roads, RoadNetwork) else 1.0
            mosaic = Mosaic(image_paths, bands=bands, gsd=gsd, default_gsd=default_gsd)
            inputs += mosaic.list_files()
            check_output(output, overwrite=overwrite, inputs=inputs)
            title, frame = Path(mosaic.name).name, mosaic.frame
        network = _clip_to_frame(roads, frame, "roads")
        network = network if speeds is None else network.with_speeds(speeds)
        true_network = None if truth is None else _clip_to_frame(truth, frame, "truth")
        points = np.concatenate([item.graph.nodes for item in (network, true_network) if item is not None])
        box, scene = np.array([0.0, 0.0, frame.width, frame.height]), None
        if image_paths is not None:
            box = box if is_overlay else _limit_imagery(box, points, frame)
            scene = _open_imagery(image_paths, mosaic, box, bands, gsd, is_overlay)
    grid = frame if scene is None else scene.grid

    table = _list_grid_roads(network, grid)
    junctions = transform_to_frame(table.get_junctions()[0], grid, frame)
    border_distances = np.minimum(junctions, (frame.width, frame.height) - junctions) * frame.measure_pixel_size()
    corners = transform_to_frame(box[[[0, 1], [2, 1], [0, 3], [2, 3]]], frame, grid)
    imagery_box = np.concatenate([corners.min(axis=0), corners.max(axis=0)])
    content = Content(title, grid, scene, imagery_box, table, border_distances.min(axis=1) < _BORDER_DISTANCE_M)
    if true_network is not None:
        content = _add_comparison(content, true_network, network, _get_name(truth, "the truth"), not is_overlay)
    with atomic_output(output, overwrite=overwrite, inputs=inputs) as temporary_path:
        write_report(content, temporary_path)
    return output


def _add_comparison(content: Content, truth: RoadNetwork, roads: RoadNetwork, name: str, with_scores: bool) -> Content:
    from visadj_plugin.report.comparison import compute_scores, find_unmatched_segments  # Slow to import.

    errors = {
        error_name: _list_grid_roads(RoadNetwork(graph, roads.frame), content.grid)
        for error_name, graph in find_unmatched_segments(truth.graph, roads.graph, roads.frame).items()
    }
    return replace(content, truth_name=name, errors=errors, scores=compute_scores(truth, roads) if with_scores else {})


def _get_name(source: object, default: str) -> str:
    return Path(source).name if isinstance(source, str | os.PathLike) else default


def _create_grid(network: RoadNetwork) -> Frame:
    """Return a north-up grid of `MAX_OVERLAY_SIZE` pixels per side at most, which contains `network`."""
    crs, points = network.frame.crs, network.frame.to_map(network.graph.nodes)
    if has_geodetic_crs(crs):
        lonlat = project_to_lonlat(network).nodes
        projection = create_local_projection(lonlat)
        crs, points = projection.crs, np.column_stack(projection(*lonlat.T))
    elif crs is None:  # Pixel coordinates, whose y axis points down.
        width, height = (points.max(axis=0, initial=0) + 10).astype(int).tolist()
        if max(width, height) > 4 * MAX_OVERLAY_SIZE:
            raise InputError(f"roads has no CRS and spans {width} x {height} units. Specify the image or assign a CRS.")
        return Frame(width, height, unit=network.frame.unit)
    low, high = (points.min(axis=0) - 20, points.max(axis=0) + 20) if len(points) else (np.zeros(2), np.ones(2))
    pixel_size = max(0.5, (high - low).max() / MAX_OVERLAY_SIZE)
    width, height = np.ceil((high - low) / pixel_size).astype(int).tolist()
    return Frame(width, height, Affine(pixel_size, 0, low[0], 0, -pixel_size, high[1]), crs)


def _limit_imagery(box: np.ndarray, points: np.ndarray, frame: Frame) -> np.ndarray:
    """Reduce the `box` of a large image to the surroundings of `points` [N, 2]."""
    if not len(points) or frame.width * frame.height <= MAX_MAP_PIXELS / 4:
        return box
    margin = _IMAGERY_MARGIN_M / np.array(frame.measure_pixel_size())
    return np.concatenate([points.min(axis=0) - margin, points.max(axis=0) + margin]).clip(0, np.tile(box[2:], 2))


def _open_imagery(
    image_paths: PathLike | Sequence[PathLike],
    mosaic: Mosaic,
    box: np.ndarray,
    bands: Sequence[int] | None,
    gsd: float | None,
    is_overlay: bool,
) -> Scene:
    """Open the imagery at its own resolution, or coarser if `box` would exceed the size limit of the output."""
    pixel_size, size = mosaic.frame.measure_pixel_size(), box[2:] - box[:2]
    if is_overlay:
        min_resolution = (size * pixel_size).max() / MAX_OVERLAY_SIZE
    else:
        stored_pixels = np.prod(mosaic.boxes[:, 2:] - mosaic.boxes[:, :2], axis=1, dtype=float).sum()
        min_resolution = math.sqrt(min(stored_pixels, size.prod()) * math.prod(pixel_size) / MAX_MAP_PIXELS)
    if not has_geodetic_crs(mosaic.frame.crs):
        gsd = math.sqrt(math.prod(pixel_size))
    resolution = max(min(pixel_size), float(min_resolution))
    return open_scene(image_paths, resolution=resolution, bands=bands, gsd=gsd, normalization="8-bit")


def _clip_to_frame(source: Roads | PathLike, frame: Frame, parameter: str) -> RoadNetwork:
    """Return the part of a network that lies in `frame`, in its pixel coordinates."""
    network = load_network(source, frame)
    if has_geodetic_crs(network.frame.crs) and not has_geodetic_crs(frame.crs):
        raise InputError(f"{parameter} has a geodetic CRS, but the image has none. Specify a georeferenced image.")
    in_pixels = network.frame == frame or (network.frame.crs is None and network.frame.transform.is_identity)
    graph = network.graph if in_pixels else network.in_frame(frame).graph
    # The margin of one pixel keeps rounding errors from clipping a road that ends on the border.
    clipped = clip_graph(graph, (-1, -1, frame.width + 1, frame.height + 1))
    if len(graph.edges) and not len(clipped.edges):
        raise InputError(f"{_get_name(source, parameter)}: has no road on the image. Check the extents and the CRS.")
    return replace(network, graph=replace(clipped, confidence=clipped.confidence.clip(0, 1)), frame=frame)


def _list_grid_roads(network: RoadNetwork, grid: Frame) -> RoadTable:
    roads = list_roads(network.graph, network.frame, speeds=network.speeds)
    return replace(roads, points=transform_to_frame(roads.points, Frame(0, 0, crs=roads.crs), grid), crs=None)
