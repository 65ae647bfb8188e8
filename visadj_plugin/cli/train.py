"""`visadj train`."""

from pathlib import Path
from typing import Any

import click

from visadj_plugin.cli import common


@click.command()
@click.argument("data", metavar="DATA...", nargs=-1, required=True, type=common.PATH)
@common.output
@click.option("--config", type=common.PATH, metavar="YAML", help="A recipe; see configs/.")
@click.option("--graph-head", type=click.Choice(["visadj", "toponet"]), help="The graph head. [default: visadj]")
@click.option("--init", metavar="MODEL", help="Fine-tune this model; `starter` and `starter-drawings` are shipped.")
@click.option("--max-minutes", type=common.POSITIVE, help="Time limit of the training steps.")
@click.option("--resume", is_flag=True, help="Continue from the checkpoint in the output directory.")
@common.gsd
@common.bands
@common.drawn_at
@common.device
@common.overwrite
def train(data: tuple[Path, ...], output: Path, **options: Any) -> None:
    """Train or fine-tune a model on dataset directories, or on images with their labels."""
    from visadj_plugin.training.train import train

    with common.show_progress("Training") as progress:
        train(data, output, progress=progress, **options)
    click.echo(f"{output}: model")
