import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from visadj_plugin.cli import main

SLOW_MODULES = ("test_train", "test_onnx_export")


def pytest_collection_modifyitems(items):
    """Run the slowest modules first, so that the parallel workers finish at about the same time."""
    items.sort(key=lambda item: item.path.stem not in SLOW_MODULES)


def pytest_addoption(parser):
    parser.addoption("--require-programs", action="store_true", help="Fail, not skip, if a system package is missing.")


@pytest.fixture(scope="session", autouse=True)
def isolate_cache_directory(tmp_path_factory):
    """Use a temporary cache directory unless VISADJ_CACHE is set."""
    os.environ.setdefault("VISADJ_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def program(request):
    """Return a function that finds a system executable, or skips the test if it is not installed."""

    def find_executable(*names):
        path = next(filter(None, map(shutil.which, names)), None)
        if path is None:
            abort_test = pytest.fail if request.config.getoption("--require-programs") else pytest.skip
            abort_test(f"{names[0]} is not installed")
        return path

    return find_executable


@pytest.fixture(scope="session")
def shared():
    """Return the directory of real sample data, which is not distributed with the project."""
    if "VISADJ_SHARED" not in os.environ:
        pytest.skip("VISADJ_SHARED is not set")
    return Path(os.environ["VISADJ_SHARED"])


@pytest.fixture(scope="session")
def visadj():
    """Run the command line in this process. An unexpected exception fails the test."""
    return lambda *arguments: CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """Return a directory with a synthetic 400 m scene: town.tif and town.geojson."""
    from visadj_plugin.demo.run import save_town

    directory = tmp_path_factory.mktemp("town")
    save_town(directory / "town.tif", directory / "town.geojson", side=400)
    return directory
