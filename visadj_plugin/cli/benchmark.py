"""`visadj benchmark`."""

import json
from pathlib import Path
from typing import Any

import click

from visadj_plugin.cli import common
from visadj_plugin.metrics import PROTOCOLS


@click.command()
@click.argument("data", type=common.PATH)
@common.model
@common.model_config
@click.option("--split", default="test", show_default=True, help="train, val, test, or all for data without splits.")
@click.option("--protocol", type=click.Choice(PROTOCOLS), help="[default: that of the dataset's published figures]")
@click.option("--predictions", type=common.PATH, help="Directory for the graphs. [default: the user's cache]")
@common.gsd
@common.bands
@common.drawn_at
@common.device
@common.allow_remote
@common.as_json
def benchmark(data: Path, as_json: bool, **options: Any) -> None:
    """Extract and score a split of a dataset. Unchanged tiles are not extracted again."""
    from visadj_plugin.extraction.benchmark import benchmark
    from visadj_plugin.metrics.tables import format_summary_table

    model = common.pop_model_option(options)
    with common.show_progress("Extracting") as progress:
        result = benchmark(data, model=model, progress=progress, **options)
    if as_json:
        click.echo(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    else:
        click.echo(format_summary_table(result.summary))
        click.echo(f"Extraction took {sum(result.seconds.values()):.1f} s. The graphs are in {result.predictions}")
