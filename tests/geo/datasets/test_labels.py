from pathlib import Path

import geopandas
import pytest
import shapely
from affine import Affine
from pyproj import CRS

from visadj_plugin.geo.datasets.labels import Tile
from visadj_plugin.geo.frame import Frame


@pytest.mark.parametrize("left", [179.998, 179.9995, 180.001, -179.999])
def test_tile_read_truth_clips_layer_that_crosses_antimeridian(tmp_path, left):
    halves = [[(179.99, -16.8005), (180, -16.8005)], [(-180, -16.8005), (-179.99, -16.8005)]]
    path = tmp_path / "roads.geojson"
    geopandas.GeoSeries(shapely.linestrings(halves), crs=4326).to_file(path)
    frame = Frame(100, 100, Affine(1e-5, 0, left, 0, -1e-5, -16.8), CRS(4326))
    graph = Tile("a", Path("a.tif"), path, path).read_truth(frame).graph
    assert graph.lengths.sum() == pytest.approx(100)
    assert (graph.degrees == 1).sum() == 2
