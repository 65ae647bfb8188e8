"""`visadj extract`."""

from pathlib import Path
from typing import Any

import click

from visadj_plugin.cli import common


@click.command()
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@common.output
@common.model
@common.model_config
@common.gsd
@common.bands
@common.aoi
@click.option("--classes", metavar="NAMES", help="Road classes to keep, of major,residential,service,track.")
@click.option("--min-confidence", type=float, default=0.0, metavar="C", help="Remove roads below this confidence.")
@click.option("--passes", type=int, metavar="N", help="Flipped passes to average, 1 to 4. [default: the model's]")
@click.option("--int8", is_flag=True, help="On a CPU, run a SAM-Road checkpoint's encoder in int8.")
@common.speeds
@click.option("--report", type=common.PATH, metavar="MAP.html", help="Also write a map, or a .png overlay.")
@click.option("--probability-raster", type=common.PATH, metavar="P.tif", help="Also write the road probabilities.")
@common.device
@click.option("--batch-size", type=int, metavar="N", help="Windows per batch. [default: fits the device's memory]")
@click.option("--workers", type=click.IntRange(min=1), default=1, help="Number of local worker processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Address of a Dask scheduler on which to run.")
@common.allow_remote
@common.overwrite
def extract(images: tuple[str, ...], output: Path, report: Path | None, **options: Any) -> None:
    """Extract the roads in an image, or in a mosaic of files, directories or XYZ tiles.

    The output's extension selects the format: .geojson, .gpkg, .fgb, .parquet, .shp, .graphml, .osm or .p.
    An interrupted run resumes when the same command is repeated.
    """
    from visadj_plugin.extraction.extract import extract_roads

    if report is not None:
        _check_report(report, images, options)
    model = common.pop_model_option(options)
    with common.show_progress("Extracting") as progress:
        network = extract_roads(images, output, model=model, progress=progress, **options)
    click.echo(f"{output}: {network.format_summary()}")
    if options["probability_raster"] is not None:
        click.echo(f"{options['probability_raster']}: road probabilities")
    if report is not None:
        from visadj_plugin.report.viewing import view

        view(images, network, report, **{name: options[name] for name in ("overwrite", "bands", "gsd")})
        click.echo(f"{report}: map")


def _check_report(report: Path, images: tuple[str, ...], options: dict[str, Any]) -> None:
    """Raise InputError before the extraction if `report` cannot be written, or is one of the inputs."""
    from visadj_plugin.files import check_output
    from visadj_plugin.geo.raster.mosaic import Mosaic
    from visadj_plugin.report.viewing import check_report_output

    if check_report_output(report, overwrite=True).exists():
        image_files = Mosaic(images, bands=options["bands"], gsd=options["gsd"]).list_files()
        other_inputs = [options[name] for name in ("aoi", "speeds", "model_config")]
        check_output(report, overwrite=options["overwrite"], inputs=[*image_files, *other_inputs])
