"""Packaging of the QGIS plug-in as a ZIP file."""

import json
import sys
import zipfile
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from string import Template

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike, atomic_output

PLUGIN_NAME = "visadj_road"


def write_qgis_plugin(path: PathLike, *, overwrite: bool = False) -> Path:
    """Write the QGIS Processing plug-in. By default, it runs the `visadj` command of this installation.

    Args:
        path: The output file, which QGIS installs with "Install from ZIP".
        overwrite: Whether to replace an existing file.

    Returns:
        The output path.

    Raises:
        InputError: `path` does not end in .zip, exists without `overwrite`, or cannot be written.
    """
    if Path(path).suffix.lower() != ".zip":
        raise InputError(f"{path}: QGIS installs plug-ins from ZIP files. Use the extension .zip.")
    directory = files(__package__) / "plugin"
    contents = {file.name: file.read_text("utf-8") for file in directory.iterdir() if file.name.endswith(".py")}
    metadata = Template((directory / "metadata.txt").read_text("utf-8"))
    contents["metadata.txt"] = metadata.substitute(version=version("visadj-road"))
    contents["installation.json"] = json.dumps({"directory": str(Path(sys.executable).parent)})
    with (
        atomic_output(path, overwrite=overwrite) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, text in sorted(contents.items()):
            archive.writestr(f"{PLUGIN_NAME}/{name}", text)
    return Path(path)
