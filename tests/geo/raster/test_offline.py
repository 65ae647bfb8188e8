"""No raster causes a request without `allow_remote`. All URLs point to a loopback server that these tests start."""

import subprocess
import sys
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import numpy as np
import pytest
import rasterio
from affine import Affine
from distributed import LocalCluster

from tests.geo.raster.variants import generate_texture, read_scene, write_copy, write_raster, write_vrt
from visadj_plugin import InputError, extract_roads
from visadj_plugin.geo.raster.offline import block_network
from visadj_plugin.geo.raster.scene import open_scene
from visadj_plugin.geo.remote import remote_access

PIXELS = generate_texture(128, 128)


@pytest.fixture(scope="module")
def server_process(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    image, log = write_copy(directory / "image.tif", PIXELS, "COG"), directory / "requests.log"
    command = [sys.executable, Path(__file__).with_name("loopback_server.py"), image, log]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        yield int(process.stdout.readline()), log
        process.kill()


@pytest.fixture
def server(server_process, monkeypatch):
    """Return a `url` that GDAL has not cached, and the emptied request `log`."""
    port, log = server_process
    monkeypatch.setenv("no_proxy", "*")
    log.write_text("")
    return SimpleNamespace(url=f"http://127.0.0.1:{port}/{uuid.uuid4().hex}", log=log)


def write_tile_service(path, url):
    path.write_text(
        f'<GDAL_WMS><Service name="TMS"><ServerUrl>{url}/${{z}}/${{x}}/${{y}}.png</ServerUrl></Service><DataWindow>'
        "<UpperLeftX>0</UpperLeftX><UpperLeftY>128</UpperLeftY><LowerRightX>128</LowerRightX>"
        "<LowerRightY>0</LowerRightY><TileLevel>0</TileLevel><TileCountX>1</TileCountX><TileCountY>1</TileCountY>"
        "</DataWindow><BlockSizeX>128</BlockSizeX><BlockSizeY>128</BlockSizeY></GDAL_WMS>"
    )
    return path


def write_with_remote_mask(path, url):
    path.with_name(f"{path.name}.msk").write_text(
        f"<GDAL_WMTS><GetCapabilitiesUrl>{url}/capabilities.xml</GetCapabilitiesUrl></GDAL_WMTS>"
    )
    source = write_raster(path.with_name("source.tif"), PIXELS)
    return source.rename(path)


def write_warped_vrt(path, source):
    path.write_text(
        '<VRTDataset rasterXSize="128" rasterYSize="128" subClass="VRTWarpedDataset">'
        '<VRTRasterBand dataType="Byte" band="1" subClass="VRTWarpedRasterBand"/>'
        f"<GDALWarpOptions><SourceDataset>{source}</SourceDataset></GDALWarpOptions></VRTDataset>"
    )
    return path


REMOTE_REFERENCES = {
    "vsicurl": lambda path, url: write_vrt(path, f"/vsicurl/{url}/image.tif"),
    "vsicurl with options": lambda path, url: write_vrt(path, f"/vsicurl?proxy=&url={quote(url)}/image.tif"),
    "vsicurl_streaming": lambda path, url: write_vrt(path, f"/vsicurl_streaming/{url}/image.tif"),
    "streaming file status": lambda path, url: write_vrt(path, f"/vsicurl_streaming/{url}/hdr.adf"),
    "plain URL": lambda path, url: write_vrt(path, f"{url}/image.tif"),
    "remote archive": lambda path, url: write_vrt(path, f"/vsizip//vsicurl/{url}/a.zip/image.tif"),
    "remote directory": lambda path, url: write_vrt(path, f'ZARR:"/vsicurl/{url}/a.zarr"'),
    "nested VRT": lambda path, url: write_vrt(path, write_vrt(path.with_suffix(".vrt"), f"/vsicurl/{url}/image.tif")),
    "warped VRT": lambda path, url: write_warped_vrt(path, f"/vsicurl/{url}/image.tif"),
    "tile service": write_tile_service,
    "tile service in a VRT": lambda path, url: write_vrt(path, write_tile_service(path.with_suffix(".xml"), url)),
    "mask sidecar": write_with_remote_mask,
    "URL as input": lambda path, url: f"{url}/image.tif",
    "vsicurl as input": lambda path, url: f"/vsicurl/{url}/image.tif",
}


@pytest.mark.parametrize("reference", REMOTE_REFERENCES)
def test_remote_reference_causes_requests_only_with_allow_remote(server, tmp_path, reference):
    with suppress(InputError):
        read_scene(REMOTE_REFERENCES[reference](tmp_path / "a.tif", f"{server.url}/blocked"))
    assert server.log.read_text() == ""
    with suppress(InputError), remote_access():
        read_scene(REMOTE_REFERENCES[reference](tmp_path / "c.tif", f"{server.url}/allowed"))
    assert server.log.read_text() != ""


def test_scene_keeps_its_permission_in_other_threads(server, tmp_path):
    path = write_vrt(tmp_path / "a.vrt", f"/vsicurl/{server.url}/image.tif")
    blocked_scene = open_scene(path, resolution=1, normalization="8-bit")
    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(InputError, match="--allow-remote"):
            executor.submit(blocked_scene.read_window, 0, 0, 128, 128).result()
        assert server.log.read_text() == ""
        with remote_access():
            scene = open_scene(f"{server.url}/other/image.tif", resolution=1, normalization="8-bit")
        assert np.array_equal(executor.submit(scene.read_window, 0, 0, 128, 128).result()[0], PIXELS.transpose(1, 2, 0))


@pytest.fixture(scope="module")
def scheduler_address():
    # The workers inherit the exemption, so that a request would reach the server even if a proxy is configured.
    options = {"host": "127.0.0.1", "dashboard_address": None, "env": {"no_proxy": "*"}}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("executor", ["processes", "Dask"])
def test_workers_send_requests_only_with_allow_remote(server, tmp_path, request, executor):
    options = {"workers": 2} if executor == "processes" else {"scheduler": request.getfixturevalue("scheduler_address")}
    # Opening an 8-bit VRT reads no pixels, so only the workers open its source. It spans four windows.
    transform = Affine(1, 0, 1472 * 300 - 375, 0, -1, 1472 * 3000 + 375)
    layout = {"offset": 311, "canvas_size": 750, "transform": transform}
    allowed, blocked = (
        write_vrt(tmp_path / f"{name}.vrt", f"/vsicurl/{server.url}/{name}/image.tif", **layout)
        for name in ("allowed", "blocked")
    )
    block_counts = []
    options |= {"block_pixels": 1, "progress": lambda _, total: block_counts.append(total)}
    extract_roads(allowed, allow_remote=True, **options)
    assert block_counts[0] > 1 and "allowed" in server.log.read_text()
    with pytest.raises(InputError, match="--allow-remote") as error:
        extract_roads(blocked, **options)
    assert "_extract_serialized_block" in "".join(traceback.format_exception(error.value))
    assert "blocked" not in server.log.read_text()


def test_extract_command_reads_url_only_with_allow_remote(server, visadj, tmp_path):
    arguments = ["extract", f"{server.url}/image.tif", "-o", tmp_path / "roads.geojson"]
    result = visadj(*arguments)
    assert result.exit_code == 2 and "--allow-remote" in result.stderr and server.log.read_text() == ""
    assert visadj(*arguments, "--allow-remote").exit_code == 0


def test_block_network_restores_drivers_in_their_order():
    with rasterio.Env() as environment:
        expected = list(environment.drivers())
        with block_network():
            assert "GTiff" in environment.drivers() and "WMS" not in environment.drivers()
        assert list(environment.drivers()) == expected and "WMS" in expected
