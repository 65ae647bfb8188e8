"""`visadj qgis-plugin`."""

from pathlib import Path

import click

from visadj_plugin.cli import common


@click.command("qgis-plugin")
@common.output
@common.overwrite
def qgis_plugin(output: Path, overwrite: bool) -> None:
    """Write the QGIS Processing plug-in as a ZIP file."""
    from visadj_plugin.qgis.archive import write_qgis_plugin

    path = write_qgis_plugin(output, overwrite=overwrite)
    click.echo(f"{path}: install it in QGIS under Plugins > Manage and Install Plugins > Install from ZIP")
