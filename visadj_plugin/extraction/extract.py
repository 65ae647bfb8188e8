"""Road extraction from imagery."""

import logging
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from affine import Affine

from visadj_plugin.errors import InputError
from visadj_plugin.extraction.blocks import BLOCK_PIXELS, BlockResult, Job
from visadj_plugin.extraction.executors import run_blocks
from visadj_plugin.extraction.imagery import open_for_model
from visadj_plugin.extraction.probabilities import check_probability_output, open_probability_writer
from visadj_plugin.extraction.resume import BlockStore
from visadj_plugin.extraction.staging import Images, stage_images
from visadj_plugin.files import PathLike, split_layer_name
from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.remote import remote_access
from visadj_plugin.geo.roads import compute_road_confidence
from visadj_plugin.geo.vector.writers import check_network_output
from visadj_plugin.graph.chains import find_chains
from visadj_plugin.graph.core import Graph
from visadj_plugin.inference.stitch import WindowGraph, stitch_window_graphs
from visadj_plugin.model.devices import get_thread_count, resolve_device
from visadj_plugin.model.io.source import ModelSource, find_model
from visadj_plugin.model.settings import MAX_PASS_COUNT

if TYPE_CHECKING:
    from visadj_plugin.geo.aoi import Aoi, AoiSource

log = logging.getLogger(__name__)


def extract_roads(
    images: Images,
    output: PathLike | None = None,
    *,
    model: PathLike | ModelSource | None = None,
    gsd: float | None = None,
    bands: Sequence[int] | None = None,
    transform: Affine | None = None,
    crs: Any = None,
    aoi: "AoiSource | None" = None,
    classes: str | Collection[str] | None = None,
    min_confidence: float = 0.0,
    passes: int | None = None,
    int8: bool = False,
    speeds: PathLike | Mapping[str, float] | None = None,
    probability_raster: PathLike | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    allow_remote: bool = False,
    overwrite: bool = False,
    block_pixels: int = BLOCK_PIXELS,
    progress: Callable[[int, int], None] | None = None,
) -> RoadNetwork:
    """Extract the road network from imagery.

    Args:
        images: An image file, a directory of images or of XYZ tiles, an open rasterio dataset, a rioxarray
            DataArray, or a NumPy array [bands, H, W], [H, W, bands] or [H, W]. A list of them is one mosaic.
        output: A file to which the network is also saved. If set, an interrupted call resumes when it is repeated.
        model: A model directory, a checkpoint or a Hugging Face name. None is the starter model.
        gsd: The pixel size in metres of an image that is not georeferenced.
        bands: The one-based indices of the red, green and blue bands, or of one gray band.
        transform: The affine map from pixels to map coordinates, for a NumPy array.
        crs: The CRS of `transform`, in any form that rasterio accepts.
        aoi: The area of interest: a polygon layer, a raster, a GeoDataFrame, or a shapely polygon or
            (west, south, east, north) in degrees. Only imagery near it is read, and roads are clipped to it.
        classes: The road classes to keep, of "major", "residential", "service" and "track". None keeps the
            model's default classes.
        min_confidence: Roads with a lower `confidence` are removed.
        passes: The number of flipped copies of the image whose probability maps are averaged, from 1 to 4. A second
            pass is slower and slightly more accurate. None is the model's default.
        int8: Whether a SAM-Road checkpoint's encoder runs in int8 on a CPU, which is faster and changes its maps
            slightly. Exported model directories are already quantized.
        speeds: Speeds in km/h by `highway` value, or a CSV file of them, that replace the default ones.
        probability_raster: A file to which the road probabilities are written, as a Cloud Optimized GeoTIFF.
        device: A PyTorch device, or "auto".
        batch_size: The number of windows in a batch. None is what fits a GPU's free memory, and 1 on a CPU.
        workers: The number of local processes. It does not affect the result.
        scheduler: The address of a Dask scheduler on which the blocks run.
        allow_remote: Whether images may be URLs or refer to network resources.
        overwrite: Whether existing outputs are replaced. An input is never replaced.
        block_pixels: The approximate number of pixels in a block, the unit of work and of resuming.
        progress: Called with the number of completed blocks and their total.

    Returns:
        The network, in the coordinate system of the imagery.

    Raises:
        InputError: An image, the model or an argument is invalid, or an output cannot be written.
    """
    _check_ranges(workers, batch_size, min_confidence)

    def check_outputs(frame: Frame | None, inputs: Iterable[object]) -> None:
        if output is not None:
            check_network_output(output, frame, overwrite=overwrite, inputs=inputs)
        if probability_raster is not None:
            check_probability_output(probability_raster, overwrite=overwrite, inputs=inputs)

    check_outputs(None, ())
    speed_table = RoadNetwork(Graph(), Frame(0, 0)).with_speeds(speeds).speeds
    source = replace(_resolve_model(model, classes, passes), int8=int8)
    with ExitStack() as stack:
        stack.enter_context(remote_access(allow_remote))
        area = _read_optional_aoi(aoi)
        paths = stack.enter_context(stage_images(images, transform, crs))
        scene = open_for_model(paths, source.settings, bands=bands, gsd=gsd, aoi=area)
        inputs = [*scene.mosaic.list_files(), *source.list_files(), aoi, speeds]
        check_outputs(scene.frame, inputs)
        job = Job(
            scene,
            source,
            device if scheduler else resolve_device(device),
            thread_count=1 if scheduler else max(1, get_thread_count() // workers),
            batch_size=batch_size,
            aoi=None if area is None else area.to_pixels(scene.grid),
            records_probabilities=probability_raster is not None,
        )
        blocks, store = job.plan_blocks(block_pixels), None
        if output is not None and len(blocks) > 1:
            store = BlockStore(Path(f"{split_layer_name(Path(output))[0]}.partial"), job.compute_fingerprint())
        if probability_raster is not None:
            writer = open_probability_writer(probability_raster, scene.grid, job.box, overwrite=overwrite)
            write_tile = stack.enter_context(writer)

        completed: dict[range, list[WindowGraph]] = {}
        results = _resume_blocks(job, blocks, store, workers, scheduler, progress or (lambda *counts: None))
        for block, result in stack.enter_context(closing(results)):
            completed[block] = result.window_graphs
            for tile in result.probability_tiles:
                write_tile(tile)
        graph = _build_graph(job, [graph for block in blocks for graph in completed.pop(block)], min_confidence)
        network = RoadNetwork(graph, scene.grid, speed_table).in_frame(scene.frame)
        if output is not None:
            network.save(output, overwrite=overwrite, inputs=inputs)
    if store:
        store.remove_blocks()
    return network


def _check_ranges(workers: int, batch_size: int | None, min_confidence: float) -> None:
    if workers < 1:
        raise InputError(f"workers={workers} (--workers) must be at least 1.")
    if batch_size is not None and batch_size < 1:
        raise InputError(f"batch_size={batch_size} (--batch-size) must be at least 1.")
    if not 0 <= min_confidence <= 1:
        raise InputError(f"min_confidence={min_confidence} (--min-confidence) must be from 0 to 1.")


def _resolve_model(
    model: PathLike | ModelSource | None, classes: str | Collection[str] | None, passes: int | None
) -> ModelSource:
    source = model if isinstance(model, ModelSource) else find_model(model)
    source.check_task("roads")
    settings = source.settings
    if classes is not None:
        settings = settings.select_classes(classes.replace(",", " ").split() if isinstance(classes, str) else classes)
    if passes is not None:
        if passes not in range(1, MAX_PASS_COUNT + 1):
            raise InputError(f"passes={passes} (--passes) must be from 1 to {MAX_PASS_COUNT}.")
        settings = settings.model_copy(update={"views": int(passes)})
    return replace(source, settings=settings)


def _read_optional_aoi(aoi: "AoiSource | None") -> "Aoi | None":
    if aoi is None:
        return None
    from visadj_plugin.geo.aoi import read_aoi  # imports shapely, which other runs do not need

    return read_aoi(aoi)


def _resume_blocks(
    job: Job,
    blocks: Sequence[range],
    store: BlockStore | None,
    workers: int,
    scheduler: str | None,
    report_progress: Callable[[int, int], None],
) -> Generator[tuple[range, BlockResult]]:
    """Yield each block with its result: first those in `store`, and then the others, which are added to it."""
    remaining_blocks = []
    for block in blocks:
        if store and (result := store.load_block(block)) is not None:
            yield block, result
        else:
            remaining_blocks.append(block)
    if resumed_count := len(blocks) - len(remaining_blocks):
        log.info("Resuming: %d of %d blocks are complete.", resumed_count, len(blocks))
    report_progress(resumed_count, len(blocks))
    with closing(run_blocks(job, remaining_blocks, workers=workers, scheduler=scheduler)) as results:
        for completed_count, (block, result) in enumerate(results, resumed_count + 1):
            if store and result.window_graphs:  # An empty block is read again faster than it is flushed to disk.
                store.save_block(block, result)
            yield block, result
            report_progress(completed_count, len(blocks))


def _build_graph(job: Job, window_graphs: list[WindowGraph], min_confidence: float) -> Graph:
    """Stitch `window_graphs`, and keep the roads in the area of interest that have `min_confidence`."""
    if not window_graphs:
        log.warning("%s: is blank or all nodata in the requested area. Check its nodata value.", job.scene.mosaic.name)
    graph = stitch_window_graphs(window_graphs, job.window_box, job.model.settings)
    if job.aoi is not None:
        from visadj_plugin.metrics.coverage import clip_to_polygon

        graph = clip_to_polygon(graph, job.aoi)
    if min_confidence > 0:
        chains = find_chains(graph)
        confidence = compute_road_confidence(chains, graph.confidence, graph.lengths)
        graph = graph.keep_edges((confidence >= min_confidence)[chains.of_edge])
    return graph
