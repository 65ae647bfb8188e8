import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from pyproj import CRS

from visadj_plugin import InputError
from visadj_plugin.geo.aoi import read_aoi
from visadj_plugin.geo.frame import Frame

UTM = Frame(100, 100, Affine(1, 0, 500_000, 0, -1, 5_000_100), CRS(32632))
WEST_HALF = shapely.box(500_000, 5_000_000, 500_050, 5_000_100)


@pytest.mark.parametrize("aoi", ["-3.5,40,-3,41", "-3.5, 40, -3, 41", "[-3.5 40 -3 41]", (-3.5, 40, -3, 41)])
def test_read_aoi_bounds_returns_box_in_degrees(aoi):
    result = read_aoi(aoi)
    assert (result.geometry.bounds, result.crs.to_epsg()) == ((-3.5, 40, -3, 41), 4326)


@pytest.mark.parametrize(
    "aoi", ["1,2,3", "1,5,3,4", "3,2,1,4", "500000,5000000,500100,5000100", "missing.gpkg", (0, 0, np.nan, 1), 7]
)
def test_read_aoi_invalid_bounds_raises_input_error(aoi):
    with pytest.raises(InputError, match="aoi="):
        read_aoi(aoi)


@pytest.mark.parametrize("left", [179.5, -180.5])
def test_aoi_across_antimeridian_converts_to_contiguous_pixels(left):
    frame = Frame(100, 100, Affine(0.01, 0, left, 0, -0.01, -16), CRS(4326))
    halves = shapely.box([179.75, -180], -17, [180, -179.75], -16)
    for aoi in ("179.75,-17,-179.75,-16", shapely.multipolygons(halves), shapely.box(179.75, -17, -179.75, -16)):
        pixels = read_aoi(aoi).to_pixels(frame)
        assert (*pixels.bounds, pixels.area) == pytest.approx((25, 0, 75, 100, 5000), abs=1e-6)


@pytest.mark.parametrize("name", ["aoi.geojson", "aoi.gpkg", "aoi.kml", "aoi.shp.zip"])
def test_read_aoi_polygon_layer_converts_to_pixels(tmp_path, name):
    path = tmp_path / name
    if path.suffix == ".gpkg":
        geopandas.GeoSeries([WEST_HALF.boundary], crs=UTM.crs).to_file(path, layer="roads")
    geopandas.GeoSeries([WEST_HALF], crs=UTM.crs).to_crs(4326).to_file(path, driver="KML" if "kml" in name else None)
    assert read_aoi(path).to_pixels(UTM).bounds == pytest.approx((0, 0, 50, 100), abs=0.01)


def test_read_aoi_raster_returns_valid_footprint_without_small_holes(tmp_path):
    pixels = np.ones((1, 100, 100), np.uint8)
    pixels[:, :, 50:] = pixels[:, 20:23, 20:23] = 0
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 100, 100, 1, UTM.crs, UTM.transform, "uint8", 0) as dataset:
        dataset.write(pixels)
    assert read_aoi(tmp_path / "a.tif").geometry.equals(WEST_HALF)


def test_read_aoi_without_polygon_or_matching_crs_raises_input_error():
    with pytest.raises(InputError, match="contains no polygon"):
        read_aoi(geopandas.GeoSeries([WEST_HALF.boundary], crs=UTM.crs))
    with pytest.raises(InputError, match="the data has the CRS None"):
        read_aoi("1,2,3,4").to_pixels(Frame(10, 10))
