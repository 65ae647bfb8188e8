"""`visadj label`."""

from pathlib import Path
from typing import Any

import click

from visadj_plugin.cli import common


@click.command()
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True, type=common.PATH)
@common.output
@common.model
@common.model_config
@common.gsd
@common.bands
@common.device
@common.overwrite
def label(images: tuple[Path, ...], output: Path, **options: Any) -> None:
    """Label imagery with a model's probability maps, as a dataset for `visadj train`."""
    from visadj_plugin.training.data.labeling import label_imagery

    model = common.pop_model_option(options)
    with common.show_progress("Labelling") as progress:
        label_imagery(images, output, model=model, progress=progress, **options)
    click.echo(f"{output}: model-labelled dataset")
