"""Convert the inferencer's graph pickles to GeoJSON."""

from pathlib import Path

from sam_road_patch.edge_scores import attach_edge_scores
from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.geo.datasets.tile_names import get_tile_key
from visadj_plugin.geo.raster.dataset import read_frame
from visadj_plugin.geo.vector.layers import georeference_graph
from visadj_plugin.geo.vector.writers import check_network_output
from visadj_plugin.graph.pickles import flip_spacenet, read_pickle
from visadj_plugin.metrics.sources import list_images
from visadj_plugin.model.io.upstream_config import read_config


def export_graphs(
    run: PathLike, output: PathLike, *, images: PathLike | None = None, overwrite: bool = False
) -> list[Path]:
    """Write `output/<tile>.geojson` for each graph in the inferencer's output directory `run`.

    Coordinates are pixels, or longitude and latitude if the directory `images` contains a georeferenced
    image of each tile. That image must have the tile's extent, at any resolution.
    """
    run = Path(run)
    if not (graph_paths := sorted(run.glob("graph/*.p"))):
        raise InputError(f"{run}: contains no graph/*.p. Set run to an output directory of inferencer.py.")
    is_flipped = read_config(run / "config.yaml").get("DATASET") == "spacenet"
    image_paths = None if images is None else list_images(Path(images))
    networks, inputs = {}, [*graph_paths, *(image_paths or {}).values()]
    for path in graph_paths:
        graph = flip_spacenet(read_pickle(path)) if is_flipped else read_pickle(path)
        graph = attach_edge_scores(graph, run, path.stem)
        if image_paths is None:
            network = georeference_graph(graph, path, None)
        elif image_path := image_paths.get(get_tile_key(path.stem)):
            mask_frame = read_frame(run / "mask" / f"{path.stem}_road.png")
            network = georeference_graph(graph, path, read_frame(image_path), (mask_frame.width, mask_frame.height))
        else:
            raise InputError(f"{images}: contains no image of tile {path.stem}. Add it, or omit --images.")
        output_path = Path(output, f"{path.stem}.geojson")
        networks[check_network_output(output_path, overwrite=overwrite, inputs=inputs)] = network
    return [network.save(path, overwrite=overwrite) for path, network in networks.items()]
