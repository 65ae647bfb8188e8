"""`visadj demo`: a georeferenced scene, its roads and their map."""

from pathlib import Path

import rasterio
from affine import Affine

from visadj_plugin.demo.town import PIXEL_SIZE_M, draw_town
from visadj_plugin.extraction.extract import extract_roads
from visadj_plugin.files import PathLike, atomic_output, check_output
from visadj_plugin.geo.network import RoadNetwork
from visadj_plugin.geo.raster.dataset import read_frame
from visadj_plugin.report.viewing import view

OUTPUT_FILES = ("scene.tif", "truth.geojson", "roads.geojson", "map.html", "overlay.png")
_TRANSFORM = Affine(PIXEL_SIZE_M, 0, 500_000, 0, -PIXEL_SIZE_M, 4_500_000)
_CRS = "EPSG:32626"  # The location is in the Atlantic, so it cannot be mistaken for real imagery.


def save_town(scene: PathLike, truth: PathLike, *, side: int = 640, seed: int = 3, overwrite: bool = False) -> None:
    """Write a synthetic town with a side length of `side` metres, as a GeoTIFF `scene` and a line layer `truth`."""
    image, streets = draw_town(side, seed)
    profile = {"crs": _CRS, "transform": _TRANSFORM, "dtype": "uint8", "compress": "deflate", "tiled": True}
    with (
        atomic_output(scene, overwrite=overwrite) as temporary_path,
        rasterio.open(temporary_path, "w", "GTiff", len(image), len(image), 3, **profile) as dataset,
    ):
        dataset.write(image.transpose(2, 0, 1))
        dataset.update_tags(TIFFTAG_IMAGEDESCRIPTION="A synthetic town, drawn by visadj demo")
    RoadNetwork(streets, read_frame(scene)).save(truth, overwrite=overwrite)


def run_demo(output_directory: PathLike, *, overwrite: bool = False) -> RoadNetwork:
    """Generate a synthetic town, extract its roads with the starter model, and write a map.

    Args:
        output_directory: The directory for scene.tif, truth.geojson, roads.geojson, map.html and overlay.png.
        overwrite: Whether to replace these files if they exist.

    Returns:
        The extracted roads.

    Raises:
        InputError: An output cannot be written, or exists and `overwrite` is false.
    """
    scene, truth, roads, *reports = (
        check_output(Path(output_directory, name), overwrite=overwrite) for name in OUTPUT_FILES
    )
    save_town(scene, truth, overwrite=overwrite)
    network = extract_roads(scene, roads, overwrite=overwrite)
    for path, report_truth in zip(reports, (truth, None), strict=True):
        view(scene, network, path, truth=report_truth, overwrite=overwrite)
    return network
