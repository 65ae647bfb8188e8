"""`visadj score` and `visadj compare`."""

import json
from pathlib import Path
from typing import Any

import click

from visadj_plugin.cli import common
from visadj_plugin.metrics import PROTOCOLS


@click.command()
@click.argument("truth", type=common.PATH)
@click.argument("proposal", type=common.PATH)
@click.option(
    "--protocol",
    type=click.Choice(PROTOCOLS, case_sensitive=False),
    default="general",
    show_default=True,
    help="general for your own data; the others reproduce published numbers.",
)
@click.option(
    "--image",
    type=common.PATH,
    help="Image, or directory of images, that georeferences pixel coordinates and limits the scored area.",
)
@common.aoi
@click.option("--image-id", metavar="NAME", help="Score only this tile of a table or directory.")
@common.drawn_at
@common.gsd
@click.option("--flip-proposal", is_flag=True, help="Map the proposal's row to 400 - row (SpaceNet's convention).")
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"], case_sensitive=False),
    help="Tiles of a public dataset to score. [default: the split that the proposals are from]",
)
@click.option("--topo/--no-topo", default=True, help="Compute TOPO as well as APLS.")
@common.allow_remote
@common.as_json
def score(truth: Path, proposal: Path, as_json: bool, **options: Any) -> None:
    """Score roads against the truth, with APLS and TOPO.

    Each is a graph pickle, a line layer, a WKT table or a road mask, or a directory of them.
    """
    from visadj_plugin.metrics.from_files import score_files
    from visadj_plugin.metrics.tables import format_summary_table

    with common.show_progress("Scoring") as progress:
        summary = score_files(truth, proposal, progress=progress, **options)
    click.echo(json.dumps(summary.to_dict(), indent=2, allow_nan=False) if as_json else format_summary_table(summary))


@click.command()
@click.argument("a", type=common.PATH)
@click.argument("b", type=common.PATH)
@common.as_json
def compare(a: Path, b: Path, as_json: bool) -> None:
    """Test whether two results on the same tiles differ significantly.

    A and B contain the --json output of score or benchmark. The test is a paired bootstrap over tiles.
    """
    from visadj_plugin.metrics import bootstrap
    from visadj_plugin.metrics.tables import format_comparison_table

    comparison = bootstrap.compare(a, b)
    click.echo(json.dumps(comparison.to_dict(), indent=2) if as_json else format_comparison_table(comparison))
