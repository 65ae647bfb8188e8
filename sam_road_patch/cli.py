"""The `sam-road-patch` command."""

from pathlib import Path
from typing import Any

import click

from sam_road_patch import patcher
from visadj_plugin.cli import common
from visadj_plugin.extras import is_extra_installed, require_extra

checkout_argument = click.argument("checkout", type=common.PATH)


@click.group(cls=common.CommandGroup)
@click.version_option(package_name="visadj-road")
def main() -> None:
    """Add --graph-head visadj|toponet to the scripts of a SAM-Road++ or SAM-Road checkout."""


def _print_changes(checkout: Path, verb: str, paths: list[Path], unchanged_message: str) -> None:
    message = f"{verb} {', '.join(path.name for path in paths)}" if paths else unchanged_message
    click.echo(f"{checkout}: {message}")


@main.command("apply")
@checkout_argument
def apply_patch(checkout: Path) -> None:
    """Insert the patch's lines into CHECKOUT. Existing lines are not modified."""
    _print_changes(checkout, "patched", patcher.apply_patch(checkout), "already patched")
    if not is_extra_installed("sam-road"):
        click.echo('The scripts require the sam-road extra. Run: pip install "visadj-road[sam-road]"', err=True)


@main.command("revert")
@checkout_argument
def revert_patch(checkout: Path) -> None:
    """Remove the patch's lines from CHECKOUT."""
    _print_changes(checkout, "restored", patcher.revert_patch(checkout), "not patched")


@main.command("status")
@checkout_argument
def print_status(checkout: Path) -> None:
    """Print the patch status of each file in CHECKOUT."""
    for name, state in patcher.get_patch_status(checkout).items():
        click.echo(f"{name}: {state}")


@main.command("export")
@click.argument("run", type=common.PATH)
@common.output
@click.option("--images", type=common.PATH, help="Directory of the tiles' georeferenced images.")
@common.overwrite
def export_run(run: Path, output: Path, images: Path | None, overwrite: bool) -> None:
    """Convert the graphs in the inferencer's output directory RUN to GeoJSON files."""
    from sam_road_patch.export import export_graphs

    for path in export_graphs(run, output, images=images, overwrite=overwrite):
        click.echo(path)


@main.command("table")
@checkout_argument
@click.argument("data", type=common.PATH)
@common.output
@click.option("--config", required=True, help="A YAML file, or cityscale, spacenet, globalscale, small-cities or cpu.")
@click.option(
    "--seed", "seeds", type=click.IntRange(0), multiple=True, default=(0, 1, 2), help="Repeatable. Default: 0, 1 and 2."
)
@click.option("--split", type=click.Choice(["validation", "test"]), default="test", help="The split to score.")
@click.option("--device", "devices", multiple=True, help="A CUDA index or cpu. Repeatable. Default: every GPU.")
@click.option("--init", type=common.PATH, help="A checkpoint whose frozen encoder and decoder both heads share.")
@click.option("--steps", type=click.IntRange(1), help="Step count of each training stage; overrides TRAIN_EPOCHS.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a config key. Repeatable.")
def print_table(checkout: Path, data: Path, output: Path, **settings: Any) -> None:
    """Train both heads on DATA with equal budgets, and print their APLS and TOPO with paired intervals.

    CHECKOUT is copied into the output directory. Run the same command again to resume.
    """
    require_extra("sam-road", "sam-road-patch table")
    from sam_road_patch.table.run import run_table

    click.echo(run_table(checkout, data, output, **settings))


@main.command("convert")
@click.argument("data", type=common.PATH, nargs=-1, required=True)
@common.output
@click.option("--tile-size", type=click.IntRange(256, 8192), default=2048, show_default=True, help="In pixels of 1 m.")
def convert_datasets(data: tuple[Path, ...], output: Path, tile_size: int) -> None:
    """Convert labeled imagery with train, val and test splits to the US-Cities layout, in a new directory."""
    from sam_road_patch.convert import convert_to_city_layout

    tile_counts = convert_to_city_layout(data, output, tile_size=tile_size)
    click.echo(f"{output}: {', '.join(f'{count} {split}' for split, count in tile_counts.items())} tiles")
