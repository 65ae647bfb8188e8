"""Sequential scoring of tiles, with the state that the reference scripts carry between them."""

import math
from dataclasses import dataclass, field

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.geo.frame import has_geodetic_crs
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.projection import project_to_local_crs
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.pickles import ListedGraph, convert_to_listed_graph
from visadj_plugin.metrics.result import Score, make_directional_details
from visadj_plugin.metrics.sat2graph.apls import compute_directional_apls
from visadj_plugin.metrics.sat2graph.sphere import ProtocolSettings
from visadj_plugin.metrics.sat2graph.topo import compute_topo

MAX_COORDINATE_PX = 20_000
MAX_LENGTH_PX = 3_000_000


@dataclass
class Sat2GraphScorer:
    """TOPO's radius and margin depend on `extent`, the maximum (row, col) of all tiles scored so far."""

    settings: ProtocolSettings
    extent: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def __call__(self, truth: RoadNetwork, proposal: RoadNetwork, with_topo: bool) -> Score:
        notes: list[str] = []
        listed_truth, listed_proposal = (
            self._validate_graph(graph, notes) for graph in _convert_to_pixels(truth, proposal, notes)
        )
        forward, backward = (
            None if math.isnan(value) else value
            for value in compute_directional_apls(listed_truth, listed_proposal, self.settings)
        )
        apls = None if forward is None or backward is None else round((forward + backward) / 2, 6)
        if apls is None:
            name, graph = ("proposal", listed_proposal) if backward is None else ("truth", listed_truth)
            notes.append(f"APLS is undefined: {self._explain_undefined_apls(name, graph)}.")
        precision = recall = None
        details = make_directional_details(forward, backward)
        if with_topo:
            self.extent = np.vstack([self.extent, listed_truth.keys, listed_proposal.keys]).max(axis=0)
            precision, recall, counts = compute_topo(listed_truth, listed_proposal, self.settings, self.extent)
            details |= counts
        return Score(apls, precision, recall, details, notes=tuple(dict.fromkeys(notes)))

    def _validate_graph(self, graph: Graph, notes: list[str]) -> ListedGraph:
        max_coordinate, tile_size = np.abs(graph.nodes).max(initial=0), self.settings.tile_size
        if max_coordinate > MAX_COORDINATE_PX or graph.lengths.sum() > MAX_LENGTH_PX:
            raise InputError(
                f"This protocol is for tiles of {tile_size} px. It accepts coordinates up to "
                f"{MAX_COORDINATE_PX:,} px and at most {MAX_LENGTH_PX:,} px of road. "
                "Set protocol to 'general', or set image (--image) to the tile."
            )
        if max_coordinate > 1.25 * tile_size:
            notes.append(f"APLS has no control points for the roads outside the protocol's {tile_size} px tile.")
        return convert_to_listed_graph(graph)

    def _explain_undefined_apls(self, name: str, graph: ListedGraph) -> str:
        settings = self.settings
        if not len(graph.edges):
            return f"the {name} has no roads"
        window = f"{settings.window_margin:.0f} to {settings.window_size - settings.window_margin:.0f}"
        return f"the {name} has no two control points over {settings.min_path_length:.0f} m apart in pixels {window}"


def _convert_to_pixels(truth: RoadNetwork, proposal: RoadNetwork, notes: list[str]) -> list[Graph]:
    frame = truth.frame if truth.frame.width else proposal.frame
    if not frame.width and has_geodetic_crs(frame.crs):
        notes.append("image (--image) is not set: assuming 1 m pixels from the north-west corner of the truth.")
        pair = project_to_local_crs(truth, proposal)
        graphs = [graph.transform_nodes(lambda points: points * (1, -1)) for graph in (pair.truth, pair.proposal)]
        origin = graphs[0].nodes.min(axis=0) if len(graphs[0].nodes) else 0
        return [graph.transform_nodes(lambda points: points - origin) for graph in graphs]
    pixel_size = np.mean(frame.measure_pixel_size())
    if not 0.75 < pixel_size < 1.33:
        notes.append(f"This protocol assumes 1 m pixels, but the pixel size of the image is {pixel_size:.2f} m.")
    return [network.graph if network.frame == frame else network.in_frame(frame).graph for network in (truth, proposal)]
