import pytest
from click.testing import CliRunner

from sam_road_patch.cli import main
from tests.sam_road_patch import datasets
from tests.sam_road_patch.helpers import HEADS, ScriptRunner, copy_checkout, unload_checkout_modules
from tests.tiny_sam import write_sam


@pytest.fixture
def checkout(tmp_path):
    return copy_checkout(tmp_path / "checkout")


@pytest.fixture(scope="session")
def run_patch_cli():
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="session")
def spacenet_directory(tmp_path_factory):
    return datasets.write_spacenet_dataset(tmp_path_factory.mktemp("{chips}"))


@pytest.fixture(scope="session")
def scripts(tmp_path_factory, spacenet_directory):
    directory = copy_checkout(tmp_path_factory.mktemp("scripts") / "checkout")
    yield ScriptRunner(directory, spacenet_directory, write_sam(directory.parent / "sam.safetensors"))
    unload_checkout_modules(directory)


@pytest.fixture(scope="session")
def trained_runs(scripts):
    """Train the segmentation network as save/maps, then each head on its frozen outputs as save/<head>."""
    scripts("train.py", "--fit", "maps", "--steps", 1, "--output_dir", "maps")
    arguments = ("--init", scripts.get_checkpoint_path("maps"), "--fit", "head", "--steps", 20)
    for head in HEADS:
        scripts("train.py", *arguments, "--graph-head", head, "--output_dir", head, WINDOW_POOL=2, BATCH_SIZE=1)
