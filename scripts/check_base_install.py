"""Runs the commands in an environment that has only the base install. `.ci/run` calls it with that interpreter."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

MAX_ENVIRONMENT_SIZE = 1_500_000_000
BASE_COMMANDS = [
    "visadj demo -o demo",
    "visadj extract demo/scene.tif -o roads.gpkg --report map.html",
    "visadj score demo/truth.geojson roads.gpkg",
    "visadj view demo/scene.tif roads.gpkg -o overlay.png",
    "visadj vectorize mask.png -o mask.geojson",
    "visadj diff demo/truth.geojson roads.gpkg -o changes.osm --report changes.html",
    "visadj adjacency mask.png -o drawing.graphml",
    "visadj qgis-plugin -o plugin.zip",
    "sam-road-patch --help",
]
# Each command with the extra that it must ask for.
EXTRA_COMMANDS = {
    "visadj train demo/scene.tif demo/truth.geojson -o model": "train",
    "visadj extract demo/scene.tif -o a.gpkg --device cuda": "train",
    "visadj extract demo/scene.tif -o a.gpkg --model without-onnx": "train",
    "visadj extract demo/scene.tif -o a.gpkg --model checkpoint.ckpt": "train",
    "visadj extract demo/scene.tif -o a.gpkg --scheduler inproc://unused": "cluster",
}


def write_inputs() -> None:
    """Write the inputs that `visadj demo` does not."""
    from PIL import Image, ImageDraw

    mask = Image.new("L", (100, 100))
    ImageDraw.Draw(mask).line([(0, 50), (100, 50)], fill=255, width=5)
    mask.save("mask.png")
    starter_directory = str(files("visadj_plugin") / "starter" / "roads")
    shutil.copytree(starter_directory, "without-onnx", ignore=shutil.ignore_patterns("onnx.*"))
    Path("checkpoint.ckpt").touch()


def check_command(command: str, expected_status: int, expected_message: str = "") -> None:
    """Exit with the command's stderr unless it gives `expected_status` and `expected_message`."""
    program, *arguments = command.split()
    result = subprocess.run([Path(sys.executable).with_name(program), *arguments], capture_output=True, text=True)
    if result.returncode != expected_status or expected_message not in result.stderr:
        sys.exit(f"`{command}`: expected status {expected_status}, got {result.returncode}.\n{result.stderr}")


def main() -> None:
    """Check the environment's content and size, then the commands."""
    if find_spec("torch"):
        sys.exit(f"The base install in {sys.prefix} contains torch.")
    size = sum(path.lstat().st_size for path in Path(sys.prefix).rglob("*"))
    if size > MAX_ENVIRONMENT_SIZE:
        sys.exit(f"The base install has {size:,} bytes, and the limit is {MAX_ENVIRONMENT_SIZE:,}.")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_inputs()
        for command in BASE_COMMANDS:
            check_command(command, 0)
        for command, extra in EXTRA_COMMANDS.items():
            check_command(command, 2, f'pip install "visadj-road[{extra}]"')
    print(f"The base install works without torch, in {size / 1e9:.2f} GB.")


if __name__ == "__main__":
    main()
