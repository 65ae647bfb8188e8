"""Scoring of networks in memory: one pair, or many tiles."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from visadj_plugin.errors import InputError
from visadj_plugin.geo.aoi import AoiSource, read_aoi
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.projection import ProjectedPair, Roads, align_coordinate_systems, project_to_local_crs
from visadj_plugin.graph.core import Graph
from visadj_plugin.metrics import PROTOCOLS
from visadj_plugin.metrics.challenge import score_challenge
from visadj_plugin.metrics.coverage import clip_to_aoi, clip_to_raster, describe_extent_mismatch
from visadj_plugin.metrics.diagnose import diagnose_misalignment
from visadj_plugin.metrics.general.scorer import score_general
from visadj_plugin.metrics.result import Score
from visadj_plugin.metrics.sat2graph.scorer import Sat2GraphScorer
from visadj_plugin.metrics.sat2graph.sphere import CITYSCALE, SPACENET
from visadj_plugin.metrics.summary import Summary, Tile, summarize_tiles

log = logging.getLogger(__name__)

MAX_LENGTH_KM = {"general": 500_000, "challenge": 3_000}
_SKIP_DIAGNOSIS_APLS = 0.9  # No misaligned pair reaches this APLS.


def score(
    truth: Roads,
    proposal: Roads,
    protocol: str = "general",
    *,
    aoi: AoiSource | None = None,
    topo: bool = True,
    quiet: bool = False,
) -> Score:
    """Compute APLS and TOPO of one network against another.

    Under `general`, if either network has a raster grid, as the result of `extract_roads` does, both are clipped to it.

    Args:
        truth: A RoadNetwork, a GeoDataFrame of lines, an OSMnx graph, or a Graph in pixels of one metre.
        proposal: The predicted network, of any of these types.
        protocol: "general", "cityscale", "spacenet" or "challenge".
        aoi: The area to which both networks are clipped: a polygon layer, a raster, or bounds in degrees.
        topo: Whether to compute TOPO in addition to APLS.
        quiet: Whether to skip the warnings and the misalignment diagnosis.

    Returns:
        The scores. An undefined score is None.

    Raises:
        InputError: The coordinate systems are incompatible, a network exceeds the protocol's size limit, or
            two georeferenced networks have widely different extents and neither `aoi` nor a raster grid is given.
    """
    scorer = _PairScorer(protocol, aoi, topo, quiet, (False, False))
    pair = scorer.prepare_pair(truth, proposal)
    if message := scorer.find_extent_mismatch(*pair):
        raise InputError(message)
    result = scorer.score_pair(*pair)
    for note in () if quiet else result.notes:
        log.warning("%s", note)
    return result


def score_tiles(
    tiles: Iterable[tuple[str, Roads, Roads | None]],
    protocol: str = "general",
    *,
    aoi: AoiSource | None = None,
    topo: bool = True,
    quiet: bool = False,
    submissions: tuple[bool, bool] = (False, False),
) -> Summary:
    """Score several tiles in order, and average them by the protocol's rules.

    Args:
        tiles: The (name, truth, proposal) of each tile. A missing proposal is None, and scores 0 under `general`.
        protocol: "general", "cityscale", "spacenet" or "challenge".
        aoi: The area to which all networks are clipped.
        topo: Whether to compute TOPO in addition to APLS.
        quiet: Whether to skip the warnings and the misalignment diagnosis.
        submissions: Whether the truths and the proposals came from WKT tables, which `challenge` cleans differently.

    Returns:
        The score of each tile, and the means.

    Raises:
        InputError: A tile is invalid as described for `score`. Different extents are an error only if most tiles
            have them, since a poor proposal for one tile can cover a small part of it.
    """
    scorer, scored_tiles, mismatches = _PairScorer(protocol, aoi, topo, quiet, submissions), [], []
    for name, truth, proposal in tiles:
        try:
            pair = scorer.prepare_pair(truth, Graph() if proposal is None else proposal)
            if message := scorer.find_extent_mismatch(*pair):
                mismatches.append(f"{name}: {message}")
            # Under `general`, a tile with no true road needs no proposal.
            is_missing = proposal is None and (protocol != "general" or len(pair[0].graph.edges) > 0)
            scored_tiles.append(Tile(name, None if is_missing else scorer.score_pair(*pair)))
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
    if 2 * len(mismatches) > sum(tile.score is not None for tile in scored_tiles):
        raise InputError(mismatches[0])
    summary = summarize_tiles(scored_tiles, protocol, topo=topo)
    if not quiet:
        _log_warnings(summary)
    return summary


class _PairScorer:
    """The options of one run, and the state that the Sat2Graph protocols carry between tiles."""

    def __init__(self, protocol: str, aoi: AoiSource | None, topo: bool, quiet: bool, submissions: tuple[bool, bool]):
        if protocol not in PROTOCOLS:
            raise InputError(f"protocol={protocol!r} is unknown. Use one of {', '.join(PROTOCOLS)}.")
        self.protocol, self.topo, self.quiet, self.submissions = protocol, topo, quiet, submissions
        self.aoi = None if aoi is None else read_aoi(aoi)
        self.sat2graph_scorer = Sat2GraphScorer(SPACENET if protocol == "spacenet" else CITYSCALE)

    def prepare_pair(self, truth: Roads, proposal: Roads) -> tuple[RoadNetwork, RoadNetwork]:
        """Align the coordinate systems, and clip to the area of interest and, under `general`, to the rasters."""
        truth, proposal = align_coordinate_systems(truth, proposal)
        if self.aoi is not None:
            truth, proposal = clip_to_aoi(truth, self.aoi), clip_to_aoi(proposal, self.aoi)
        for frame in (truth.frame, proposal.frame):
            if frame.width and self.protocol == "general":
                truth, proposal = clip_to_raster(truth, frame), clip_to_raster(proposal, frame)
        return truth, proposal

    def find_extent_mismatch(self, truth: RoadNetwork, proposal: RoadNetwork) -> str | None:
        """Return a message if the area to be scored is ambiguous. Networks without a CRS are tiles of one image."""
        has_area = self.aoi is not None or truth.frame.width or proposal.frame.width
        if self.protocol != "general" or has_area or truth.frame.crs is None:
            return None
        message = describe_extent_mismatch(self._project_pair(truth, proposal))
        return message and " ".join(filter(None, [diagnose_misalignment(truth, proposal), message]))

    def score_pair(self, truth: RoadNetwork, proposal: RoadNetwork) -> Score:
        if self.protocol in ("cityscale", "spacenet"):
            result = self.sat2graph_scorer(truth, proposal, self.topo)
        elif self.protocol == "general":
            result = score_general(self._project_pair(truth, proposal), self.topo)
        else:
            self._project_pair(truth, proposal)
            result = score_challenge(truth, proposal, self.submissions)
        skip_diagnosis = self.quiet or (result.apls or 0) > _SKIP_DIAGNOSIS_APLS
        diagnosis = None if skip_diagnosis else diagnose_misalignment(truth, proposal)
        return replace(result, notes=(diagnosis, *result.notes)) if diagnosis else result

    def _project_pair(self, truth: RoadNetwork, proposal: RoadNetwork) -> ProjectedPair:
        """Project to metres. Raises InputError if a network exceeds the protocol's length limit."""
        pair = project_to_local_crs(truth, proposal)
        length_km = max(pair.truth.lengths.sum(), pair.proposal.lengths.sum()) / 1000
        if not length_km <= MAX_LENGTH_KM[self.protocol]:
            raise InputError(
                f"A network has {length_km:,.0f} km of road, which exceeds the {self.protocol} protocol's limit of "
                f"{MAX_LENGTH_KM[self.protocol]:,} km. Check its CRS and units, or set aoi (--aoi) to a smaller area."
            )
        return pair


def _log_warnings(summary: Summary) -> None:
    tile_names_by_note: dict[str, list[str]] = defaultdict(list)
    for tile in summary.tiles:
        for note in tile.score.notes if tile.score else ():
            tile_names_by_note[note].append(tile.name)
    for note, names in tile_names_by_note.items():
        log.warning("%s: %s", ", ".join(names), note)
    tile_count, missing = len(summary.tiles), summary.missing
    if missing and summary.protocol == "general":
        log.warning("%d of %d tiles have no proposal and score 0: %s", len(missing), tile_count, ", ".join(missing))
    if tile_count > 1 or missing:
        for metric, reasons in summary.dropped.items():
            for reason in dict.fromkeys(reasons.values()):
                names = [name for name in reasons if reasons[name] == reason]
                count = f"{len(names)} of {tile_count} tiles"
                log.warning("%s excludes %s (%s): %s", metric.upper(), count, reason, ", ".join(names))
