"""Scoring of two files, or of two directories or tables of tiles."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.geo.aoi import AoiSource, read_aoi
from visadj_plugin.geo.datasets.tile_names import get_tile_key
from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.remote import remote_access
from visadj_plugin.geo.vector.layers import MASK_SUFFIXES, is_tile_directory
from visadj_plugin.graph.pickles import PICKLE_SUFFIXES, flip_spacenet
from visadj_plugin.metrics.coverage import clip_to_aoi
from visadj_plugin.metrics.result import METRICS
from visadj_plugin.metrics.scoring import score_tiles
from visadj_plugin.metrics.sources import (
    Source,
    list_images,
    list_sources,
    read_official_splits,
    warn_about_training_graphs,
)
from visadj_plugin.metrics.summary import Summary

log = logging.getLogger(__name__)

Sources = dict[str, Source]


def score_files(
    truth: PathLike,
    proposal: PathLike,
    protocol: str = "general",
    *,
    image: PathLike | None = None,
    aoi: AoiSource | None = None,
    image_id: str | None = None,
    drawn_at: tuple[int, int] | None = None,
    gsd: float | None = None,
    flip_proposal: bool = False,
    split: str | None = None,
    topo: bool = True,
    allow_remote: bool = False,
    progress: Callable[[int, int], None] = lambda completed, total: None,
) -> Summary:
    """Score road files, as `visadj score` does.

    Args:
        truth: A road file, or a directory or WKT table of tiles.
        proposal: The predicted roads, in any of these forms. Tiles are paired by name.
        protocol: "general", "cityscale", "spacenet" or "challenge".
        image: The image, or directory of images, that pixel coordinates refer to. Under `general`, both networks
            are clipped to its valid footprint.
        aoi: The area to which both networks are clipped: a polygon layer, a raster, or bounds in degrees.
        image_id: The name of the only tile to score.
        drawn_at: The (width, height) of the image that pixel coordinates refer to, if it differs from `image`.
        gsd: The pixel size in metres of networks without a CRS. The default is 1.
        flip_proposal: Whether to map the proposal's row to 400 - row, the convention of SpaceNet's pickles.
        split: "train", "val", "test" or "all". The default is the split that the proposals belong to.
        topo: Whether to compute TOPO in addition to APLS.
        allow_remote: Whether rasters may be URLs or refer to the network.
        progress: Called with the number of completed tiles and their total.

    Returns:
        The score of each tile, and the means.

    Raises:
        InputError: A file is invalid, the tiles cannot be paired, or the extents differ widely and neither
            `image` nor `aoi` is set.
    """
    image_path = None if image is None else Path(image)
    if drawn_at and image_path is None:
        raise InputError(f"drawn_at={drawn_at} scales pixel coordinates to an image. Set image (--image) as well.")
    truth, proposal = Path(truth), Path(proposal)
    truths, proposals = list_sources(truth), list_sources(proposal)
    if not truths:
        raise InputError(f"{truth}: contains no road files or rows. Specify the directory of the graphs or labels.")
    submissions = _has_table_rows(truths), _has_table_rows(proposals)
    images = list_images(image_path) if image_path and image_path.is_dir() else None

    if image_id is None and image_path and images is None and len(truths) > 1:
        image_id = image_path.stem
    if image_id is not None:
        truths, proposals = _select_tile(truth, truths, image_id), _select_tile(proposal, proposals, image_id)
    is_single_pair = len(truths) == 1 and not is_tile_directory(truth)
    if is_single_pair and len(proposals) == 1 and not is_tile_directory(proposal) and not all(submissions):
        proposals = dict.fromkeys(truths, *proposals.values())
    elif not is_tile_directory(proposal) and not submissions[1] and proposals:
        truths, is_single_pair = _select_tile(truth, truths, proposal.stem), True
        proposals = dict.fromkeys(truths, *proposals.values())
    else:
        _check_tile_names(truth, truths, proposal, proposals, is_single_pair)
        truths = _select_split(truth, truths, proposal, proposals, split)
    warn_about_training_graphs(truths)
    reader = _PairReader(protocol, drawn_at, gsd, flip_proposal)

    def iter_tiles() -> Iterator[tuple[str, RoadNetwork, RoadNetwork | None]]:
        for tile_index, (key, source) in enumerate(truths.items()):
            progress(tile_index, len(truths))
            if images is not None and key not in images:
                raise InputError(f"{image}: has no image for the tile {source.name}. Add it.")
            yield source.name, *reader.read_pair(source, proposals.get(key), images[key] if images else image_path)
        progress(len(truths), len(truths))

    with remote_access(allow_remote):
        summary = score_tiles(iter_tiles(), protocol, aoi=aoi, topo=topo, submissions=submissions)
    if not is_single_pair or summary.missing:
        return summary
    # The protocol's rules for averaging do not apply to a single pair.
    return replace(summary, means={name: getattr(summary.tiles[0].score, name) for name in METRICS})


@dataclass(frozen=True)
class _PairReader:
    protocol: str
    drawn_at: tuple[int, int] | None
    gsd: float | None
    flip_proposal: bool

    def read_pair(
        self, truth: Source, proposal: Source | None, image: Path | None
    ) -> tuple[RoadNetwork, RoadNetwork | None]:
        frame = None if image is None else _read_image_frame(image)
        # `drawn_at` applies to WKT tables, otherwise to a proposal in pixels, otherwise to the truth.
        scaled_sources = [source for source in (truth, proposal) if source and source.rows]
        if not scaled_sources:
            in_pixels = proposal and proposal.path.suffix.lower() in PICKLE_SUFFIXES + MASK_SUFFIXES
            scaled_sources = [proposal if proposal and in_pixels else truth]
        networks = [
            self._read_network(source, frame, any(source is scaled for scaled in scaled_sources))
            for source in (truth, proposal)
            if source is not None
        ]
        if proposal is not None and self.flip_proposal:
            if not networks[1].frame.width and networks[1].frame.crs is not None:
                raise InputError(
                    f"{proposal.path}: is in map coordinates, but flip_proposal requires pixels. Set image (--image)."
                )
            networks[1] = replace(networks[1], graph=flip_spacenet(networks[1].graph))
        if image is not None and frame is not None and self.protocol == "general":
            footprint = read_aoi(image)
            if footprint.to_pixels(frame).area < 0.999 * frame.width * frame.height:
                networks = [clip_to_aoi(network, footprint) for network in networks]
        return networks[0], None if proposal is None else networks[1]

    def _read_network(self, source: Source, frame: Frame | None, is_scaled: bool) -> RoadNetwork:
        network = source.read_network(
            frame=frame,
            drawn_at=self.drawn_at if is_scaled else None,
            weld=self.protocol != "challenge",
            join_lines=self.protocol == "general",
        )
        if self.gsd is None or network.frame.crs is not None:
            return network
        unit = self.gsd / abs(network.frame.transform.determinant) ** 0.5
        return replace(network, frame=replace(network.frame, unit=unit))


def _read_image_frame(image: Path) -> Frame:
    from visadj_plugin.geo.raster.dataset import read_frame  # rasterio is slow to import.

    return read_frame(image)


def _has_table_rows(sources: Sources) -> bool:
    return any(source.rows for source in sources.values())


def _select_tile(path: Path, sources: Sources, name: str) -> Sources:
    """Return the tile `name`. A single road file is returned regardless of its name."""
    if (key := get_tile_key(name)) in sources:
        return {key: sources[key]}
    if not is_tile_directory(path) and not _has_table_rows(sources):
        return sources
    raise InputError(f"{path}: has no tile {name!r}. Set image_id (--image-id) to one of {_format_names(sources)}.")


def _check_tile_names(truth: Path, truths: Sources, proposal: Path, proposals: Sources, is_single_pair: bool) -> None:
    if proposals and not truths.keys() & proposals.keys():
        raise InputError(
            f"{proposal}: no tile name ({_format_names(proposals)}) matches one in {truth} ({_format_names(truths)}). "
            "Name each proposal after its tile."
        )
    if not proposals:
        log.warning("%s: contains no road files or rows, so every proposal is missing.", proposal)
    unpaired_names = [source.name for key, source in proposals.items() if key not in truths]
    if unpaired_names and not is_single_pair:
        log.warning("%d proposals have no truth and are not scored: %s", len(unpaired_names), ", ".join(unpaired_names))


def _select_split(truth: Path, truths: Sources, proposal: Path, proposals: Sources, split: str | None) -> Sources:
    """Return the truths of `split`, which defaults to the official split that the proposals belong to."""
    splits = read_official_splits(truth, truths) if is_tile_directory(truth) and split != "all" else {}
    if split not in (None, "all") and not splits:
        raise InputError(f"{truth}: has no official splits, so split={split!r} is invalid. Unset split (--split).")
    proposal_splits = {splits.get(key) for key in truths.keys() & proposals.keys()}
    if split is None and len({splits.get(key) for key in truths}) > 1:
        if len(proposal_splits) > 1:
            raise InputError(
                f"{proposal}: has tiles from several splits of {truth}. Set split (--split) to test, val, train or all."
            )
        split = proposal_splits.pop() if proposal_splits else "test"
    if split in (None, "all"):
        return truths
    selected = {key: source for key, source in truths.items() if splits.get(key) == split}
    if not selected:
        raise InputError(f"{truth}: has no tile in split={split!r}. Set split (--split) to another value.")
    log.info("%s: scoring the %s split, %d of its %d tiles.", truth, split, len(selected), len(truths))
    return selected


def _format_names(sources: Sources) -> str:
    names = [source.name for source in sources.values()]
    return ", ".join(names[:3]) + (", ..." if len(names) > 3 else "") or "none"
