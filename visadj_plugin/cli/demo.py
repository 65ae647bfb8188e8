"""`visadj demo`."""

from pathlib import Path

import click

from visadj_plugin.cli import common


@click.command()
@common.output
@common.overwrite
def demo(output: Path, overwrite: bool) -> None:
    """Generate a synthetic town in a directory, and extract its roads."""
    from visadj_plugin.demo.run import run_demo

    network = run_demo(output, overwrite=overwrite)
    click.echo(f"{output / 'scene.tif'}: a synthetic town, drawn by this program; it is not real imagery")
    click.echo(f"{output / 'roads.geojson'}: {network.format_summary()}")
    click.echo(f"{output / 'map.html'}: map")
