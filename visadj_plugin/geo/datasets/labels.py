"""An image with its label files, and reading of the labels in the image's pixel coordinates."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.files import split_layer_name
from visadj_plugin.geo.datasets.tile_names import get_tile_key
from visadj_plugin.geo.frame import Frame, crop_frame, has_geodetic_crs, sample_frame_boundary
from visadj_plugin.geo.longitudes import transform_to_frame
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.raster.dataset import read_frame
from visadj_plugin.geo.vector.layer import Layer
from visadj_plugin.geo.vector.layers import MASK_SUFFIXES, convert_layer_to_network, georeference_graph, read_network
from visadj_plugin.geo.vector.wkt_csv import read_wkt_csv
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.pickles import PICKLE_SUFFIXES, flip_spacenet, read_pickle
from visadj_plugin.graph.simplify import clip_graph

_CLIP_MARGIN_PX = 2000  # A map layer is read up to this distance from the image.


class Labels(NamedTuple):
    """`network` may extend beyond the image. `extent` [N, 2] spans the labelled area, in pixels."""

    network: RoadNetwork
    extent: np.ndarray


@dataclass(frozen=True)
class Tile:
    """An image, the `labels` for training and the `truth` for scoring. `split` is None if unknown.

    Tiles with a common label file share `cache`, so that the file is read once.
    """

    name: str
    image: Path
    labels: Path
    truth: Path
    split: str | None = None
    cache: dict[str, Any] | None = field(default=None, compare=False, repr=False)

    @property
    def flipped(self) -> bool:
        """Whether the labels are SpaceNet pickles, whose rows are counted from the bottom."""
        return get_label_kind(self.truth) == "pickle" and "__gt_graph" in self.truth.stem

    def read_labels(self, frame: Frame, drawn_at: tuple[int, int] | None = None) -> Labels:
        return self._read_file(self.labels, frame, drawn_at)

    def read_truth(self, frame: Frame, drawn_at: tuple[int, int] | None = None) -> RoadNetwork:
        """Read `truth`, clipped to the bounds of `frame`."""
        graph = self._read_file(self.truth, frame, drawn_at).network.graph
        return RoadNetwork(clip_graph(graph, (0, 0, frame.width, frame.height)), frame)

    def _read_file(self, path: Path, frame: Frame, drawn_at: tuple[int, int] | None) -> Labels:
        kind, cache = get_label_kind(path), {} if self.cache is None else self.cache
        if kind == "table":
            network = convert_layer_to_network(self._read_table_rows(path, cache), path, frame=frame, drawn_at=drawn_at)
        elif self.flipped:
            network = georeference_graph(flip_spacenet(read_pickle(path)), path, frame, drawn_at)
        elif has_geodetic_crs(frame.crs) and (source := _read_georeferenced_network(path, cache)) is not None:
            return self._clip_to_frame(source, path, frame)
        elif self.cache is not None:
            raise InputError(
                f"{path}: can label several images only if it and they have a CRS. "
                "Provide one label file per image, with the image's name (docs/datasets.md)."
            )
        else:
            network = read_network(path, frame=frame, drawn_at=drawn_at)
        has_extent = kind == "layer" and len(network.graph.edges) > 0
        return Labels(network, network.graph.nodes if has_extent else sample_frame_boundary(frame))

    def _read_table_rows(self, path: Path, cache: dict[str, Any]) -> Layer:
        if "rows" not in cache:
            cache["rows"] = {get_tile_key(name): rows for name, rows in read_wkt_csv(path).items()}
        if get_tile_key(self.name) not in cache["rows"]:
            raise InputError(
                f"{self.image}: {path.name} has no row with its name as ImageId. "
                "Add its roads, or LINESTRING EMPTY if it has none."
            )
        return Layer(cache["rows"][get_tile_key(self.name)], in_pixels=True)

    def _clip_to_frame(self, source: RoadNetwork, path: Path, frame: Frame) -> Labels:
        """Clip `source` before reprojection: a national layer is slow to reproject and may exceed the CRS's domain."""
        source_points = sample_frame_boundary(source.frame) if source.frame.width else source.graph.nodes
        if not len(source_points):
            return Labels(RoadNetwork(Graph(), frame), sample_frame_boundary(frame))
        lower, upper = source_points.min(axis=0), source_points.max(axis=0)
        image = transform_to_frame(sample_frame_boundary(frame), frame, source.frame, source_points)
        if not ((image.min(axis=0) <= upper) & (image.max(axis=0) >= lower)).all():
            raise InputError(f"{self.image}: lies outside {path.name}. Check the CRS of both, or remove the image.")
        margin = _CLIP_MARGIN_PX
        padded_frame = crop_frame(frame, (-margin, -margin, frame.width + margin, frame.height + margin))
        padded_boundary = transform_to_frame(
            sample_frame_boundary(padded_frame), padded_frame, source.frame, source_points
        )
        graph = clip_graph(source.graph, (*padded_boundary.min(axis=0), *padded_boundary.max(axis=0)))
        extent = transform_to_frame(padded_boundary.clip(lower, upper), source.frame, frame)
        return Labels(RoadNetwork(graph, source.frame).in_frame(frame), extent)


def get_label_kind(path: Path) -> str:
    """Return "pickle", "mask", "table" or "layer"."""
    suffix = split_layer_name(path)[0].suffix.lower()
    if suffix in PICKLE_SUFFIXES:
        return "pickle"
    return "mask" if suffix in MASK_SUFFIXES else "table" if suffix == ".csv" else "layer"


def _read_georeferenced_network(path: Path, cache: dict[str, Any]) -> RoadNetwork | None:
    """Return the file's network in its own frame, or None if it has no geodetic CRS."""
    if "roads" not in cache:
        kind = get_label_kind(path)
        may_have_crs = kind == "layer" or (kind == "mask" and has_geodetic_crs(read_frame(path).crs))
        network = read_network(path) if may_have_crs else None
        cache["roads"] = network if network and has_geodetic_crs(network.frame.crs) else None
    return cache["roads"]
