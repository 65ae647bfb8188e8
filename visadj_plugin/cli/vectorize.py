"""`visadj vectorize`."""

from pathlib import Path

import click

from visadj_plugin.cli import common


@click.command()
@click.argument("mask")
@common.output
@click.option("--road-values", metavar="1,2", help="Values or #RRGGBB colors of the road classes of a class mask.")
@common.gsd
@common.speeds
@common.allow_remote
@common.overwrite
def vectorize(
    mask: str, output: Path, road_values: str | None, gsd: float | None, speeds: Path | None, overwrite: bool
) -> None:
    """Trace the road network in a mask, without a model.

    The output's extension selects the format: .geojson, .gpkg, .fgb, .parquet, .shp, .graphml, .osm or .p.
    """
    from visadj_plugin.geo.masks import vectorization
    from visadj_plugin.geo.raster.dataset import read_frame
    from visadj_plugin.geo.raster.sources import list_input_files
    from visadj_plugin.geo.vector.writers import check_network_output

    check_network_output(output, overwrite=overwrite)
    frame = read_frame(mask)
    inputs = [*list_input_files(mask), speeds]
    check_network_output(output, frame, overwrite=overwrite, inputs=inputs)
    network = vectorization.vectorize(mask, gsd=gsd, road_values=road_values).with_speeds(speeds)
    click.echo(f"{network.save(output, overwrite=overwrite, inputs=inputs)}: {network.format_summary()}")
