"""Reading of any supported road file as a network."""

from pathlib import Path

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike, split_layer_name
from visadj_plugin.geo.datasets.tile_names import get_tile_key
from visadj_plugin.geo.frame import Frame, has_geodetic_crs
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.vector.layer import Layer, check_degree_range
from visadj_plugin.geo.vector.layer_formats import READERS, read_layer
from visadj_plugin.geo.vector.topology import build_layer_graph, check_not_degrees, join_line_ends
from visadj_plugin.geo.vector.wkt_csv import read_wkt_csv
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.pickles import PICKLE_SUFFIXES, read_pickle

VECTOR_SUFFIXES = (*PICKLE_SUFFIXES, *READERS, ".csv")
MASK_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".gif", ".bmp", ".jp2", ".vrt")
# Also used for settings, results, footprints and downloads.
AMBIGUOUS_SUFFIXES = (".json", ".csv", ".jsonl", ".ndjson", ".zip", ".kml", ".kmz")
NO_FRAME = Frame(0, 0)
# Published graphs extend slightly beyond their tiles.
_MAX_OVERSHOOT_FRACTION = 0.05


def read_network(
    path: PathLike,
    *,
    frame: Frame | None = None,
    image_id: str | None = None,
    drawn_at: tuple[int, int] | None = None,
    weld: bool = True,
    join_lines: bool = True,
) -> RoadNetwork:
    """Read a road network from a file.

    Args:
        path: A line layer (`file.gpkg:layer` selects a layer), OpenStreetMap extract, GraphML file, graph pickle,
            WKT CSV table or road mask.
        frame: The pixel grid of the result. A file in pixel coordinates is assumed to refer to this grid.
        image_id: The `ImageId` whose rows are read from a CSV table.
        drawn_at: The (width, height) of the image that pixel coordinates refer to, if it differs from `frame`.
        weld: Whether to merge coincident vertices. If false, every vertex and segment is kept.
        join_lines: Whether to connect a line that ends within 1 m of another line, as `score` does. It requires
            `weld`, and does not apply to formats with explicit topology, such as OpenStreetMap.

    Returns:
        The network, in `frame` if that is given, otherwise in the file's own coordinates. The columns of
        a layer are in `graph.edge_attributes`, with one row per edge.

    Raises:
        InputError: The file is missing, corrupt or unsupported, or its coordinates are incompatible with `frame`.
    """
    path, name = split_layer_name(Path(path))
    suffix = path.suffix.lower()
    if not is_road_file(path):
        raise InputError(f"{path}: {'is a directory' if path.is_dir() else 'no such file'}. Specify a road file.")
    if suffix in PICKLE_SUFFIXES:
        graph = read_pickle(path)
        check_not_degrees(graph, path, in_pixels=True)
        return georeference_graph(graph, path, frame, drawn_at)
    if suffix in MASK_SUFFIXES:
        return _read_mask_network(path, frame, drawn_at)
    if suffix not in VECTOR_SUFFIXES:
        raise InputError(f"{path}: unsupported extension {suffix!r}. Use one of {' '.join(VECTOR_SUFFIXES)}.")
    layer = Layer(_read_image_rows(path, image_id), in_pixels=True) if suffix == ".csv" else read_layer(path, name)
    return convert_layer_to_network(layer, path, frame=frame, drawn_at=drawn_at, weld=weld, join_lines=join_lines)


def is_road_file(path: Path) -> bool:
    """Return whether `path` is a file or a File Geodatabase, as opposed to a directory of files."""
    return path.is_dir() if path.suffix.lower() == ".gdb" else path.is_file()


def is_tile_directory(path: Path) -> bool:
    """Return whether `path` is a directory of tiles, as opposed to a file or a File Geodatabase."""
    return path.is_dir() and not is_road_file(path)


def convert_layer_to_network(
    layer: Layer,
    path: PathLike,
    *,
    frame: Frame | None = None,
    drawn_at: tuple[int, int] | None = None,
    weld: bool = True,
    join_lines: bool = True,
) -> RoadNetwork:
    """Convert a layer that was read from `path`. The options are those of `read_network`."""
    graph = build_layer_graph(layer, path, weld=weld)
    if layer.crs is not None:
        network = _reproject_to_frame(RoadNetwork(graph, Frame(0, 0, crs=layer.crs)), path, frame)
    else:
        check_not_degrees(graph, path, in_pixels=layer.in_pixels)
        if frame is not None and frame.crs is None and not layer.in_pixels:
            graph = graph.transform_nodes(frame.from_map)  # A world file gives map coordinates but no CRS.
        network = georeference_graph(graph, path, frame, drawn_at)
    if weld and join_lines and not layer.is_noded:
        return RoadNetwork(join_line_ends(network.graph, network.frame, path), network.frame)
    return network


def georeference_graph(
    graph: Graph, path: PathLike, frame: Frame | None, drawn_at: tuple[int, int] | None = None
) -> RoadNetwork:
    """Assign `frame` to a graph in pixel coordinates. Raises InputError if the nodes exceed its bounds."""
    if frame is None or not frame.width:
        return RoadNetwork(graph, NO_FRAME if frame is None else frame)
    size = np.array(drawn_at or (frame.width, frame.height))
    if (np.abs(graph.nodes - size / 2) > size * (0.5 + _MAX_OVERSHOOT_FRACTION) + 1).any():
        (left, top), (right, bottom) = graph.nodes.min(axis=0), graph.nodes.max(axis=0)
        raise InputError(
            f"{path}: its coordinates (x {left:.0f} to {right:.0f}, y {top:.0f} to {bottom:.0f}) exceed "
            f"the {size[0]} x {size[1]} px image. Specify the image that they refer to, or its size as "
            "drawn_at (--drawn-at); if they are map coordinates, assign a CRS to the file."
        )
    scale = (frame.width, frame.height) / size
    return RoadNetwork(graph if (scale == 1).all() else graph.transform_nodes(lambda points: points * scale), frame)


def _reproject_to_frame(network: RoadNetwork, path: PathLike, frame: Frame | None) -> RoadNetwork:
    crs, points = network.frame.crs, network.frame.to_map(network.graph.nodes)
    check_degree_range(points, crs, path)
    if frame is None or not len(points):
        return RoadNetwork(network.graph, frame or network.frame)
    if crs != frame.crs and not (has_geodetic_crs(crs) and has_geodetic_crs(frame.crs)):
        raise InputError(
            f"{path}: is in map coordinates, but the image has no georeferencing. "
            "Specify a georeferenced image, or roads in pixel coordinates."
        )
    reprojected = network.in_frame(frame)
    if not np.isfinite(reprojected.graph.nodes).all():
        raise InputError(f"{path}: lies outside the domain of the image's CRS ({frame.crs}). Check both CRSs.")
    return reprojected


def _read_mask_network(path: Path, frame: Frame | None, drawn_at: tuple[int, int] | None) -> RoadNetwork:
    from visadj_plugin.geo.masks.vectorization import vectorize

    network = vectorize(path)
    if frame is None or network.frame.crs is not None:
        return _reproject_to_frame(network, path, frame)
    size = (network.frame.width, network.frame.height)
    if frame.width and size != (drawn_at or (frame.width, frame.height)):
        raise InputError(
            f"{path}: is {size[0]} x {size[1]} px, but the image is {frame.width} x {frame.height}. "
            "If both have the same extent, set drawn_at (--drawn-at) to the mask's size."
        )
    return georeference_graph(network.graph, path, frame, size)


def _read_image_rows(path: Path, image_id: str | None) -> np.ndarray:
    images = read_wkt_csv(path)
    matches = [name for name in images if image_id is None or get_tile_key(name) == get_tile_key(image_id)]
    if len(matches) == 1 or not images:
        return images[matches[0]] if images else np.array([], object)
    cause = "several images" if image_id is None else f"no unique match for image_id={image_id!r}"
    raise InputError(
        f"{path}: contains {cause}. Set image_id (--image-id) to one of {', '.join(list(images)[:5])}, ..."
    )
