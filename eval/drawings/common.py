"""The recipe directory and the result files of the experiments."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from visadj_plugin.metrics.adjacency import AdjacencyScores

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"
RESULTS_DIRECTORY = Path(__file__).with_name("results")


def record_result(
    directory: Path, table: str, row: str, scores: AdjacencyScores | None = None, **extra_fields: Any
) -> None:
    """Print one row, and insert it into `directory/<table>.json`."""
    values = ({} if scores is None else asdict(scores)) | extra_fields
    values = {key: round(value, 4) if isinstance(value, float) else value for key, value in values.items()}
    print(row, values, flush=True)
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{table}.json"
    rows = (json.loads(path.read_text()) if path.exists() else {}) | {row: values}
    path.write_text(
        "{\n" + ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in rows.items()) + "\n}\n"
    )
