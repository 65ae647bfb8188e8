"""`visadj view`."""

from pathlib import Path
from typing import Any

import click

from visadj_plugin.cli import common


@click.command()
@click.argument("images", nargs=-1, metavar="[IMAGE]...")
@click.argument("roads", type=common.PATH)
@common.output
@click.option("--truth", type=common.PATH, help="Ground truth, which adds the missed and false roads and the scores.")
@common.bands
@common.gsd
@common.speeds
@common.allow_remote
@common.overwrite
def view(images: tuple[str, ...], roads: Path, output: Path, **options: Any) -> None:
    """Show roads on their imagery, as an offline map (.html) or an overlay (.png)."""
    from visadj_plugin.report import viewing

    click.echo(viewing.view(images or None, roads, output, **options))
