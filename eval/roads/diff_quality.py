"""Precision and recall, by length, of the new roads that `visadj diff` reports.

    python -m eval.roads.diff_quality LABELS.geojson...                 the labels are the extraction
    python -m eval.roads.diff_quality LABELS.geojson... --images DIR    the roads are extracted from DIR/<name>.tif

The reference is each label file without a random tenth of its features, translated by 3 m in a random direction.
"""

import json
from pathlib import Path

import click
import geopandas
import numpy as np
import shapely

from visadj_plugin import diff, extract_roads

_SHIFT_M, _REMOVED_FRACTION = 3.0, 0.1


def measure_overlap(lines: np.ndarray, other_lines: np.ndarray, radius: float) -> np.ndarray:
    """Return the length of `lines` within `radius` of `other_lines`, and their total length."""
    region = shapely.union_all(shapely.buffer(other_lines, radius))
    return np.array([shapely.length(shapely.intersection(lines, region)).sum(), shapely.length(lines).sum()])


@click.command(help=__doc__)
@click.argument("label_paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--images", type=click.Path(exists=True, path_type=Path))
@click.option("--seeds", "seed_count", default=5, show_default=True)
@click.option("--radius", default=3.0, show_default=True, help="Metres within which a line matches a removed one.")
def main(label_paths: tuple[Path, ...], images: Path | None, seed_count: int, radius: float) -> None:
    for path in label_paths:
        labels = geopandas.read_file(path)
        labels = labels.to_crs(labels.estimate_utm_crs())
        roads = extract_roads(images / f"{path.stem}.tif") if images else labels
        totals = np.zeros((4, 2))
        for seed in range(seed_count):
            rng = np.random.default_rng(seed)
            is_removed = rng.permutation(len(labels)) < _REMOVED_FRACTION * len(labels)
            angle = rng.uniform(0, 2 * np.pi)
            reference = labels[~is_removed].translate(_SHIFT_M * np.cos(angle), _SHIFT_M * np.sin(angle))
            new = diff(reference, roads).select_status("new").to_geodataframe().geometry.to_numpy()
            removed = labels.geometry[is_removed].to_numpy()
            totals[:2] += measure_overlap(new, removed, radius), measure_overlap(removed, new, radius)
            if images:
                extracted = roads.to_geodataframe().to_crs(labels.crs).geometry.to_numpy()
                totals[2] += measure_overlap(removed, extracted, radius)
                totals[3] += measure_overlap(new, labels.geometry.to_numpy(), radius)
        names = ("precision", "recall", "removed_roads_extracted", "new_roads_on_any_label")
        scores = {name: round(part / total, 3) for name, (part, total) in zip(names, totals, strict=True) if total}
        print(json.dumps({"labels": path.stem, **scores}), flush=True)


if __name__ == "__main__":
    main()
