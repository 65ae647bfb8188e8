"""`visadj diff`: the new, missing and matched roads of an extraction, relative to an existing map."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.geo.aoi import AoiSource
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.projection import Roads, align_coordinate_systems, load_network
from visadj_plugin.geo.remote import remote_access
from visadj_plugin.geo.vector.layers import georeference_graph, read_network
from visadj_plugin.metrics import DEFAULT_DIFF_TOLERANCE_M, DIFF_STATUSES
from visadj_plugin.metrics.coverage import clip_to_aoi
from visadj_plugin.metrics.diff.area import resolve_imaged_area
from visadj_plugin.metrics.diff.pipeline import build_diff_graph

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

MAX_TOLERANCE_M = 100.0


@dataclass(frozen=True)
class NetworkDiff:
    """The result of `diff`.

    Attributes:
        network: All lines, in the reference's coordinates. The edge attribute `status` is "new", "missing" or
            "matched". New roads share their junction nodes with the reference.
        new_km: The length of the roads that are only in the extraction.
        missing_km: The length of the reference's roads that the extraction lacks, inside the imaged area.
        matched_km: The length of the reference's roads that the extraction has.
    """

    network: RoadNetwork
    new_km: float
    missing_km: float
    matched_km: float

    def to_dict(self) -> dict[str, float]:
        """Return the output of `visadj diff --json`."""
        return {"new_km": self.new_km, "missing_km": self.missing_km, "matched_km": self.matched_km}

    def to_geodataframe(self) -> "GeoDataFrame":
        """Return one row per line, with `status`, the routing fields and the attributes of the inputs."""
        return self.network.to_geodataframe()

    def select_status(self, status: str) -> RoadNetwork:
        """Return the lines of one status.

        Args:
            status: "new", "missing" or "matched".

        Returns:
            A network without the `status` attribute.

        Raises:
            InputError: `status` is none of these values.
        """
        if status not in DIFF_STATUSES:
            raise InputError(f"status={status!r} is unknown. Use one of {', '.join(DIFF_STATUSES)}.")
        graph = self.network.graph.keep_edges(self.network.graph.edge_attributes["status"] == status)
        del graph.edge_attributes["status"]
        return replace(self.network, graph=graph)

    def save(self, path: PathLike, *, overwrite: bool = False, inputs: Iterable[object] = ()) -> Path:
        """Write the lines atomically. A `.osm` file gets only the new roads, since all its objects are additions.

        Args:
            path: The output file, in any format of `RoadNetwork.save`.
            overwrite: Whether to replace an existing file.
            inputs: Paths that must not be replaced, even with `overwrite`.

        Returns:
            The output path.

        Raises:
            InputError: `path` is invalid, exists without `overwrite`, or cannot be written.
        """
        network = self.select_status("new") if Path(path).suffix.lower() == ".osm" else self.network
        return network.save(path, overwrite=overwrite, inputs=inputs)


def diff(
    reference: Roads | PathLike,
    roads: Roads | PathLike,
    *,
    image: PathLike | None = None,
    aoi: AoiSource | None = None,
    tolerance: float = DEFAULT_DIFF_TOLERANCE_M,
    allow_remote: bool = False,
) -> NetworkDiff:
    """Compare extracted roads with an existing map.

    Args:
        reference: The existing map: a road file, RoadNetwork, GeoDataFrame or OSMnx graph.
        roads: The extracted roads, of any of these types.
        image: The raster that `roads` was extracted from. It georeferences pixel coordinates.
        aoi: The imaged area: a raster, a polygon layer or bounds in degrees. The result is clipped to it.
            The default is `image`, or the raster grid of `roads` if it has one, or the rectangle around `roads`.
        tolerance: The maximum distance in metres between two parallel lines that represent the same road.
        allow_remote: Whether rasters may be URLs or refer to the network.

    Returns:
        The new, missing and matched lines, and their lengths.

    Raises:
        InputError: An input is invalid or too large, the coordinate systems are incompatible, or `roads` is empty
            and `aoi` is not set.
    """
    if not 0 < tolerance <= MAX_TOLERANCE_M:
        raise InputError(f"tolerance={tolerance} must be a distance in metres, above 0 and up to {MAX_TOLERANCE_M:g}.")
    with remote_access(allow_remote):
        reference, roads = align_coordinate_systems(
            _load_with_image(reference, image), _load_with_image(roads, image), names=("reference", "roads")
        )
        area = resolve_imaged_area(roads, image if aoi is None else aoi)
    graph = build_diff_graph(reference, roads, area, float(tolerance))
    network = replace(reference, graph=graph)
    if not area.is_inferred:
        network = clip_to_aoi(network, area.aoi)
    lengths_km = network.frame.measure_distance(*network.graph.nodes[network.graph.edges.T]) / 1000
    statuses = network.graph.edge_attributes["status"]
    return NetworkDiff(network, *(round(float(lengths_km[statuses == name].sum()), 6) for name in DIFF_STATUSES))


def _load_with_image(source: Roads | PathLike, image: PathLike | None) -> RoadNetwork:
    """Read `source` in its own CRS. Pixel coordinates are georeferenced by `image`."""
    network = load_network(source)
    if image is None or network.frame.crs is not None:
        return network
    from visadj_plugin.geo.raster.dataset import read_frame  # rasterio is slow to import.

    if isinstance(source, str | os.PathLike):
        return read_network(source, frame=read_frame(image))
    return georeference_graph(network.graph, type(source).__name__, read_frame(image))
