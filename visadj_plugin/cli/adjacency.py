"""`visadj adjacency`."""

from pathlib import Path
from typing import Any

import click

from visadj_plugin.cli import common


@click.command()
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True, type=common.PATH)
@common.output
@click.option("--model", help="Model directory or Hugging Face name. [default: starter-drawings]")
@click.option(
    "--format", type=click.Choice(["graphml", "json", "npz"]), help="For an output directory. [default: graphml]"
)
@click.option("--overlay", type=common.PATH, metavar="PNG", help="PNG file or directory for the graph over its image.")
@common.device
@common.overwrite
def adjacency(images: tuple[Path, ...], output: Path, **options: Any) -> None:
    """Extract the graph from a node-link drawing: its nodes, edges and adjacency matrix.

    The output's extension selects the format: .graphml, .json or .npz.
    With several images the output is a directory, which receives <name>.graphml for each.
    """
    from visadj_plugin.drawings.adjacency import convert_drawings

    with common.show_progress("Reading") as progress:
        graphs = convert_drawings(images, output, progress=progress, **options)
    for path, graph in graphs.items():
        click.echo(f"{path}: {graph.format_summary()}")
