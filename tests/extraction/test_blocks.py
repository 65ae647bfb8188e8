"""The network is independent of block size, workers and interruptions."""

import os
import signal
from dataclasses import replace
from itertools import product

import geopandas
import numpy as np
import psutil
import pytest
import rasterio
import shapely
import shapely.affinity
from affine import Affine
from distributed import LocalCluster

from tests.common import compute_component_lengths
from tests.geo.raster.variants import UTM, write_raster, write_vrt
from visadj_plugin import extract_roads, find_model, length_f1
from visadj_plugin.errors import InputError
from visadj_plugin.extraction.blocks import Job
from visadj_plugin.extraction.imagery import open_for_model
from visadj_plugin.extraction.readers import open_process_reader
from visadj_plugin.metrics.coverage import clip_to_polygon

SIDE = 1500  # pixels of 0.5 m
TRANSFORM = Affine(0.5, 0, 1472 * 300 - 375, 0, -0.5, 1472 * 3000 + 375)


class SimulatedInterruptionError(Exception):
    pass


def interrupt_after_two_blocks(completed_count, total):
    if completed_count == 2:
        raise SimulatedInterruptionError


@pytest.fixture(scope="module")
def city(town, tmp_path_factory):
    """The town, tiled by reflection so that its streets are continuous, as one file and as four.

    It is centered on a corner of the window lattice, so that it has four small windows.
    """
    directory = tmp_path_factory.mktemp("city")
    with rasterio.open(town / "town.tif") as file:
        pixels = np.pad(file.read(), ((0, 0), (0, SIDE - file.height), (0, SIDE - file.width)), "symmetric")
    for x, y in product((0, 611), (0, 901)):
        part = pixels[:, y : SIDE if y else 901, x : SIDE if x else 611]
        write_raster(directory / f"parts/{x}-{y}.tif", part, TRANSFORM @ Affine.translation(x, y))
    return write_raster(directory / "city.tif", pixels, TRANSFORM)


@pytest.fixture(scope="module")
def expected_network(city):
    network = extract_roads(city, block_pixels=10**9, probability_raster=city.with_name("probabilities.tif"))
    assert network.graph.lengths.sum() > 10_000
    return network


def assert_equal_networks(network, expected_network):
    assert np.array_equal(network.graph.edges, expected_network.graph.edges)
    assert np.allclose(network.graph.nodes, expected_network.graph.nodes, atol=1e-3)
    np.testing.assert_equal(network.graph.edge_attributes, expected_network.graph.edge_attributes)


def test_mosaic_of_four_files_matches_single_file(city, expected_network):
    network = extract_roads(city.parent / "parts")
    assert length_f1(expected_network, network) >= 0.995
    assert (compute_component_lengths(network.graph) > 200).sum() == (
        compute_component_lengths(expected_network.graph) > 200
    ).sum()


def test_local_workers_match_serial_result_after_worker_is_killed(city, expected_network):
    killed = []

    def kill_worker(completed_count, total):
        if completed_count == 1:
            workers = [child for child in psutil.Process().children() if "LokyProcess" in " ".join(child.cmdline())]
            killed.append(workers[0].kill())

    assert_equal_networks(extract_roads(city, workers=2, block_pixels=1, progress=kill_worker), expected_network)
    assert killed


def test_dask_cluster_matches_serial_result_after_worker_is_killed(city, expected_network):
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        worker_pid = cluster.workers[0].pid

        def kill_worker(completed_count, total):
            if completed_count == 1:
                os.kill(worker_pid, signal.SIGKILL)

        network = extract_roads(city, scheduler=cluster.scheduler_address, block_pixels=1, progress=kill_worker)
    assert_equal_networks(network, expected_network)


def test_interrupted_extraction_resumes_from_intact_blocks(city, expected_network, tmp_path):
    output, progress_values = tmp_path / "roads.gpkg", []
    with pytest.raises(SimulatedInterruptionError):
        extract_roads(city, output, block_pixels=1, progress=interrupt_after_two_blocks)
    assert not output.exists()
    next(tmp_path.rglob("*.npz")).write_bytes(b"PK")  # truncated, as after a power failure
    assert_equal_networks(
        extract_roads(
            city, output, block_pixels=1, progress=lambda completed_count, _: progress_values.append(completed_count)
        ),
        expected_network,
    )
    assert progress_values == [1, 2, 3, 4]
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize("changed_input", ["image", "tile behind VRTs", "bands", "model"])
def test_resume_discards_blocks_after_input_change(city, tmp_path, changed_input):
    (image := tmp_path / "image.tif").write_bytes(city.read_bytes())
    tile = image
    if changed_input == "tile behind VRTs":
        inner = write_vrt(tmp_path / "inner.vrt", tile, size=SIDE)
        image = write_vrt(tmp_path / "outer.vrt", inner, size=SIDE, transform=TRANSFORM)
    output, options = tmp_path / "roads.gpkg", {}
    with pytest.raises(SimulatedInterruptionError):
        extract_roads(image, output, block_pixels=1, progress=interrupt_after_two_blocks)
    assert len(list(tmp_path.rglob("*.npz"))) == 2
    if changed_input in ("image", "tile behind VRTs"):
        with rasterio.open(tile, "r+") as file:
            file.write(file.read()[:, ::-1])
    elif changed_input == "bands":
        options["bands"] = [2]
    else:
        model = find_model()
        options["model"] = replace(model, settings=model.settings.model_copy(update={"calibration": (2.0, 0.0)}))

    def assert_no_completed_blocks(completed_count, total):
        assert completed_count == 0
        raise SimulatedInterruptionError

    with pytest.raises(SimulatedInterruptionError):
        extract_roads(image, output, block_pixels=1, progress=assert_no_completed_blocks, **options)


def test_invalid_scheduler_address_raises_input_error(town):
    with pytest.raises(InputError, match="no Dask scheduler"):
        extract_roads(town / "town.tif", scheduler="nonsense://")


@pytest.mark.parametrize("threads", ["1", "2"])
def test_single_window_blocks_match_one_block(city, expected_network, monkeypatch, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    assert_equal_networks(extract_roads(city, block_pixels=1), expected_network)


def test_resumed_extraction_writes_same_probability_raster(city, expected_network, tmp_path):
    options = {"probability_raster": tmp_path / "p.tif", "block_pixels": 1}
    with pytest.raises(SimulatedInterruptionError):
        extract_roads(city, tmp_path / "roads.gpkg", progress=interrupt_after_two_blocks, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["roads.gpkg.partial"]
    extract_roads(city, tmp_path / "roads.gpkg", **options)
    with rasterio.open(tmp_path / "p.tif") as actual, rasterio.open(city.with_name("probabilities.tif")) as expected:
        assert np.array_equal(actual.read(), expected.read()) and np.isfinite(actual.read()).all()


def test_aoi_reads_only_nearby_windows_and_matches_full_run(city, expected_network):
    polygon = shapely.Polygon([TRANSFORM @ point for point in [(20, 20), (550, 40), (500, 1400), (60, 1300)]])
    block_counts = []
    aoi = geopandas.GeoSeries([polygon], crs=UTM)
    network = extract_roads(city, aoi=aoi, block_pixels=1, progress=lambda _, total: block_counts.append(total))
    assert block_counts[0] == 2
    assert network.to_geodataframe().within(polygon.buffer(0.01)).all()
    expected = clip_to_polygon(
        expected_network.graph, shapely.affinity.affine_transform(polygon, (~TRANSFORM).to_shapely())
    )
    assert length_f1(replace(expected_network, graph=expected), network) > 0.98


def test_process_reader_returns_same_pixels_as_job(city):
    model = find_model()
    job = Job(open_for_model(city, model.settings), model, "cpu", thread_count=1)
    block = range(len(job.windows))
    with open_process_reader(job) as read_block:
        actual_pixels = read_block(block)
    assert len(actual_pixels) == 4
    for actual, expected in zip(actual_pixels, job.read_block(block), strict=True):
        assert actual.window == expected.window
        np.testing.assert_array_equal(actual.image, expected.image)
        np.testing.assert_array_equal(actual.valid_mask, expected.valid_mask)
