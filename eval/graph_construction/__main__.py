"""Usage: python -m eval.graph_construction --nodes harris --features vit --prune mst --limit 3000"""

import json
from typing import Any

import click

from eval.graph_construction.features import FEATURES
from eval.graph_construction.graphs import CONTROLS, Cell
from eval.graph_construction.nodes import NODES
from eval.graph_construction.options import add_budget_options, command, read_options
from eval.graph_construction.protocol import run_cell
from visadj_plugin.cli import common
from visadj_plugin.graph.pruning import RULES, Rule


@command
@click.option("--nodes", type=click.Choice(NODES), required=True)
@click.option("--features", type=click.Choice(FEATURES), required=True)
@click.option("--prune", type=click.Choice(RULES), default="none")
@click.option("--control", type=click.Choice(CONTROLS), help="Replace the pruned edges by none, or by random edges.")
@add_budget_options
@common.as_json
def main(nodes: str, features: str, prune: Rule, control: str | None, as_json: bool, **options: Any) -> None:
    """Train and test a GCN on one kind of graph."""
    cell = Cell(nodes, features, prune, control)
    result = run_cell(cell, *read_options(options))
    scores = ", ".join(f"{key} {result[key]:.4f}" for key in ("validation", "accuracy", "f1") if key in result)
    click.echo(json.dumps(result) if as_json else f"{cell}: {scores}")


if __name__ == "__main__":
    main()
