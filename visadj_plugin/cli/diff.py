"""`visadj diff`."""

import json
from dataclasses import replace
from pathlib import Path

import click

from visadj_plugin.cli import common
from visadj_plugin.metrics import DEFAULT_DIFF_TOLERANCE_M


@click.command()
@click.argument("reference", type=common.PATH)
@click.argument("roads", type=common.PATH)
@common.output
@click.option("--image", help="The image of ROADS. It sets the imaged area and the background of the report.")
@common.aoi
@click.option(
    "--tolerance",
    type=common.POSITIVE,
    default=DEFAULT_DIFF_TOLERANCE_M,
    show_default=True,
    metavar="METRES",
    help="Maximum distance between two parallel lines of the same road.",
)
@click.option("--report", type=common.PATH, metavar="MAP.html", help="Also write a map, or a .png overlay.")
@common.speeds
@common.allow_remote
@common.as_json
@common.overwrite
def diff(
    reference: Path,
    roads: Path,
    output: Path,
    image: str | None,
    aoi: str | None,
    tolerance: float,
    report: Path | None,
    speeds: Path | None,
    as_json: bool,
    overwrite: bool,
) -> None:
    """Compare extracted ROADS with an existing map, the REFERENCE.

    Each output line has the status new (only in ROADS), missing (only in REFERENCE) or matched.
    A .osm output contains only the new roads.
    """
    from visadj_plugin.files import check_distinct_outputs
    from visadj_plugin.geo.highways import read_speeds
    from visadj_plugin.geo.vector.layers import MASK_SUFFIXES
    from visadj_plugin.geo.vector.writers import check_network_output
    from visadj_plugin.metrics.diff import result as diff_api

    background = image or (aoi if aoi and Path(aoi).suffix.lower() in MASK_SUFFIXES else None)
    inputs: list[object] = [reference, roads, image, aoi, speeds]
    if background is not None:
        from visadj_plugin.geo.raster.sources import list_input_files

        inputs += list_input_files(background)
    check_distinct_outputs(output, report)
    check_network_output(output, overwrite=overwrite, inputs=inputs)
    if report is not None:
        from visadj_plugin.report.viewing import check_report_output, view

        check_report_output(report, overwrite=overwrite, inputs=inputs)
    speed_table = None if speeds is None else read_speeds(speeds)
    result = diff_api.diff(reference, roads, image=image, aoi=aoi, tolerance=tolerance)
    result = replace(result, network=result.network.with_speeds(speed_table))
    result.save(output, overwrite=overwrite, inputs=inputs)
    if report is not None:
        view(background, result.network, report, overwrite=overwrite)
    lengths = result.to_dict()
    summary = ", ".join(f"{length:,.2f} km {name.removesuffix('_km')}" for name, length in lengths.items())
    click.echo(json.dumps(lengths, indent=2) if as_json else f"{output}: {summary}")
    if report is not None and not as_json:
        click.echo(f"{report}: map")
