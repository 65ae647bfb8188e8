"""The options that the study's commands share."""

from collections.abc import Callable
from typing import Any

import click

from eval.graph_construction.data import DEBIAN_DATA_DIRECTORY, Split, read_split
from eval.graph_construction.protocol import Budget
from visadj_plugin.cli.common import PATH, CommandGroup

_COUNT = click.IntRange(min=1)

# A group with no subcommand, so that an InputError is reported as `visadj` reports it.
command = click.group(
    cls=CommandGroup, invoke_without_command=True, subcommand_metavar="", context_settings={"show_default": True}
)
data = click.option(
    "--data", type=PATH, default=DEBIAN_DATA_DIRECTORY, help="Directory of the four IDX files, gzipped or not."
)
_BUDGET = [
    data,
    click.option("--limit", type=_COUNT, help="Maximum training and test image count. Validates on one split."),
    click.option("--folds", type=click.IntRange(1, 10), default=10, help="Number of the ten folds to run."),
    click.option("--epochs", type=_COUNT, default=180, help="Maximum epoch count."),
    click.option("--patience", type=_COUNT, default=15, help="Early stopping patience in epochs."),
    click.option("--width", type=click.IntRange(1, 2048), default=64, help="Channels in the GCN."),
    click.option("--side", type=click.Choice([112, 224]), default=112, help="The ViT's and ResNet's input, in px."),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Seed of folds, weights and batches."),
    click.option("--test/--no-test", default=True, help="Refit and test, or stop after validation."),
]


def add_budget_options(function: Callable) -> Callable:
    for option in reversed(_BUDGET):
        function = option(function)
    return function


def read_options(options: dict[str, Any]) -> tuple[Budget, Split, Split | None]:
    """Return the budget, the training split, and the test split unless --no-test is set."""
    directory, run_test, limit = options.pop("data"), options.pop("test"), options["limit"]
    budget = Budget(**options | ({"folds": 1} if limit else {}))
    return budget, read_split(directory, "train", limit), read_split(directory, "t10k", limit) if run_test else None
