"""Usage: python -m eval.graph_construction.all_cells --limit 1500 --epochs 40 --patience 10"""

import json
from itertools import product
from pathlib import Path
from typing import Any

import click

from eval.graph_construction.features import FEATURES
from eval.graph_construction.graphs import Cell
from eval.graph_construction.nodes import NODES
from eval.graph_construction.options import add_budget_options, command, read_options
from eval.graph_construction.protocol import build_run_key, run_cell
from eval.graph_construction.tables import COLUMNS, format_tables
from visadj_plugin.cli.common import PATH
from visadj_plugin.errors import InputError
from visadj_plugin.files import atomic_output, check_output

CELLS = [Cell(nodes, features, *edges) for nodes, features, edges in product(NODES, FEATURES, COLUMNS)]


@command
@click.option("-o", "--output", type=PATH, default="runs/graph-construction.jsonl", help="Results as JSON Lines.")
@add_budget_options
def main(output: Path, **options: Any) -> None:
    """Run the 36 cells and the controls, and print their tables. Results already in the output are reused."""
    saved_results, run_arguments, results = (
        _read_results(check_output(output, overwrite=True)),
        read_options(options),
        [],
    )
    for cell in CELLS:
        run_key = build_run_key(cell, *run_arguments).items()
        if not (result := next((row for row in saved_results if run_key <= row.items()), None)):
            saved_results.append(result := run_cell(cell, *run_arguments))
            with atomic_output(output, overwrite=True) as temporary_path:
                temporary_path.write_text("".join(json.dumps(row) + "\n" for row in saved_results))
        results.append(result)
    click.echo(format_tables(results))


def _read_results(path: Path) -> list[dict[str, Any]]:
    try:
        rows = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()] if path.exists() else []
        if all(isinstance(row, dict) and {"validation", "graph"} <= row.keys() for row in rows):
            return rows
    except (OSError, ValueError):
        pass
    raise InputError(f"{path}: is corrupt or is not a results file of this study. Set -o to another path.")


if __name__ == "__main__":
    main()
