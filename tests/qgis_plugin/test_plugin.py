import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio

from visadj_plugin import length_f1, read_network


@pytest.fixture(scope="module")
def plugin_directory(tmp_path_factory, visadj):
    """Return the plug-in directory of a new QGIS profile, in which the ZIP file is unpacked and enabled."""
    directory = tmp_path_factory.mktemp("qgis")
    assert visadj("qgis-plugin", "-o", directory / "visadj.zip").exit_code == 0
    with zipfile.ZipFile(directory / "visadj.zip") as archive:
        archive.extractall(directory / "profiles/default/python/plugins")
    (directory / "profiles/default/QGIS").mkdir()
    (directory / "profiles/default/QGIS/QGIS3.ini").write_text("[PythonPlugins]\nvisadj_road=true\n")
    return directory / "profiles/default/python/plugins"


@pytest.fixture(scope="module")
def run_qgis(program, plugin_directory):
    """Return a function that runs a program of QGIS without a display."""
    search_path = os.pathsep.join([str(Path(program("qgis_process")).parent), os.defpath])
    environment = {
        "PATH": search_path,
        "QT_QPA_PLATFORM": "offscreen",
        "QGIS_CUSTOM_CONFIG_PATH": str(plugin_directory.parents[3]),
    }

    def run_program(name, *arguments):
        # Debian 12's qgis_process is a wrapper that adds an option which the program, qgis_process.bin, rejects.
        executable = shutil.which(f"{name}.bin", path=search_path) or shutil.which(name, path=search_path)
        command = [executable, *map(str, arguments)]
        return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)

    return run_program


@pytest.fixture
def run_algorithm(run_qgis):
    def run_process(name, **parameters):
        arguments = [f"{key}={value}" for key, value in parameters.items()]
        result = run_qgis("qgis_process", "--json", "run", f"visadj:{name}", "--", *arguments)
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout)["results"]

    return run_process


def test_qgis_process_extract_and_diff_write_road_layers(run_algorithm, town, tmp_path):
    image = shutil.copy(town / "town.tif", tmp_path / "-o $(town) é.tif")
    roads, truth = tmp_path / "roads.gpkg", town / "town.geojson"
    run_algorithm("extract", INPUT=image, OUTPUT=roads)
    assert length_f1(read_network(truth), read_network(roads)) > 0.6
    results = run_algorithm("diff", REFERENCE=truth, ROADS=roads, IMAGE=image, OUTPUT=tmp_path / "diff.geojson")
    table = geopandas.read_file(tmp_path / "diff.geojson")
    assert results["MATCHED_KM"] == pytest.approx(table.length_m[table.status == "matched"].sum() / 1000, abs=1e-3)
    assert results["MATCHED_KM"] > results["MISSING_KM"]


def test_qgis_process_vectorize_requires_road_values_for_class_mask(run_algorithm, run_qgis, town, tmp_path):
    with rasterio.open(town / "town.tif") as image:
        profile, mask = image.profile | {"count": 1}, np.zeros(image.shape, np.uint8)
    mask[:300], mask[400:410] = 1, 2
    with rasterio.open(tmp_path / "mask.tif", "w", **profile) as dataset:
        dataset.write(mask, 1)
    output = tmp_path / "roads.shp"
    arguments = f"INPUT={tmp_path / 'mask.tif'}", f"OUTPUT={output}"
    result = run_qgis("qgis_process", "run", "visadj:vectorize", "--", *arguments)
    assert (result.returncode != 0, "--road-values" in result.stderr) == (True, True)
    run_algorithm("vectorize", INPUT=tmp_path / "mask.tif", ROAD_VALUES=2, OUTPUT=output)
    assert geopandas.read_file(output).length_m.sum() == pytest.approx(400, abs=6)


def test_plugin_styles_loaded_layer_and_stops_on_cancel(run_qgis, plugin_directory, town, tmp_path):
    script = Path(__file__).with_name("run_in_qgis.py")
    result = run_qgis("python3", script, plugin_directory, town / "town.tif", town / "town.geojson", tmp_path)
    assert result.stdout, result.stderr
    assert json.loads(result.stdout) == {
        "categories": ["new", "missing", "matched"],
        "is_completed_after_cancel": False,
    }
    assert not (tmp_path / "extract.gpkg").exists()


def test_qgis_plugin_command_with_wrong_extension_exits_2(visadj, tmp_path):
    assert visadj("qgis-plugin", "-o", tmp_path / "plugin.tar").exit_code == 2
