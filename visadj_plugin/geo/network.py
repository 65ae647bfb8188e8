"""A road graph with its georeferencing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from visadj_plugin.files import PathLike
from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.highways import read_speeds
from visadj_plugin.geo.longitudes import transform_to_frame
from visadj_plugin.geo.roads import list_roads
from visadj_plugin.geo.vector.routing import to_networkx
from visadj_plugin.geo.vector.writers import write_network
from visadj_plugin.graph.core import Graph

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from networkx import MultiDiGraph


@dataclass(frozen=True)
class RoadNetwork:
    """A road graph with its georeferencing.

    Attributes:
        graph: The nodes and edges, in the pixel coordinates of `frame`.
        frame: The pixel grid. A layer that is read without a raster has an identity frame of size 0.
        speeds: Speeds in km/h by `highway` value, which override the defaults. See `with_speeds`.
    """

    graph: Graph
    frame: Frame
    speeds: Mapping[str, float] | None = None

    def in_frame(self, frame: Frame) -> "RoadNetwork":
        """Return the network in the pixel coordinates of another frame.

        Args:
            frame: The target pixel grid.

        Returns:
            A network with the same edges and reprojected nodes.
        """
        graph = self.graph.transform_nodes(lambda points: transform_to_frame(points, self.frame, frame))
        return replace(self, graph=graph, frame=frame)

    def with_speeds(self, speeds: PathLike | Mapping[str, float] | None) -> "RoadNetwork":
        """Return the network with another speed table for `speed_kph` and `travel_time_s`.

        Args:
            speeds: Speeds in km/h by `highway` value, or a CSV file with the columns `highway` and `speed_kph`.
                Unlisted values keep their default speed. None selects the default table.

        Returns:
            A network with the same graph and frame.

        Raises:
            InputError: The file is unreadable, or a speed is not a positive number.
        """
        return replace(self, speeds=None if speeds is None else read_speeds(speeds))

    def to_geodataframe(self) -> "GeoDataFrame":
        """Convert the network to a table with one row per road.

        Returns:
            LineStrings in the frame's CRS, with the columns `u`, `v`, `length_m`, `confidence`, `component`,
            `highway`, `speed_kph`, `travel_time_s`, and one per scalar edge attribute, such as `width_m`.
        """
        return list_roads(self.graph, self.frame, speeds=self.speeds).to_geodataframe()

    def to_networkx(self) -> "MultiDiGraph":
        """Convert the network to a graph that follows the conventions of OSMnx.

        Returns:
            A graph in longitude and latitude, with one edge per road and direction, `length` in metres and
            `travel_time` in seconds.
        """
        return to_networkx(list_roads(self.graph, self.frame, lonlat=True, speeds=self.speeds))

    def save(self, path: PathLike, *, overwrite: bool = False, inputs: Iterable[object] = ()) -> Path:
        """Write the network atomically.

        Args:
            path: The output file. Its extension selects the format: .geojson, .gpkg, .fgb, .parquet, .shp,
                .graphml, .nx.graphml, .osm or .p. `file.gpkg:name` sets the layer name, which is `roads` by default.
            overwrite: Whether to replace an existing file. In a GeoPackage, only the one layer is replaced.
            inputs: Paths that must not be replaced, even with `overwrite`.

        Returns:
            The output path.

        Raises:
            InputError: The extension is unsupported, `path` exists without `overwrite` or is one of `inputs`,
                or the write fails.
        """
        return write_network(self.graph, self.frame, path, speeds=self.speeds, overwrite=overwrite, inputs=inputs)

    def format_summary(self) -> str:
        """Return the road count and total length, such as '12 roads, 3.40 km'."""
        roads = list_roads(self.graph, self.frame)
        return f"{len(roads):,} road{'' if len(roads) == 1 else 's'}, {roads.length_m.sum() / 1000:,.2f} km"
