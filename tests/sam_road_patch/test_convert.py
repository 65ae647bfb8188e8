import cv2
import numpy as np
import pytest

from tests.sam_road_patch.datasets import build_street_grid
from visadj_plugin.geo.datasets.discovery import find_datasets
from visadj_plugin.graph.pickles import read_pickle, write_pickle
from visadj_plugin.graph.simplify import densify_graph


def write_split_dataset(directory, sizes):
    for split, size in sizes.items():
        graph, image = build_street_grid(size), np.full((size, size, 3), 40, np.uint8)
        cv2.polylines(image, list(graph.segments.astype(np.int32)), False, (220, 200, 180), 7)
        for name in ("images", "graphs"):
            (directory / split / name).mkdir(parents=True)
        cv2.imwrite(str(directory / split / "images" / f"{split}_tile.png"), image)
        write_pickle(graph, directory / split / "graphs" / f"{split}_tile.p")
    return directory


# 16 validation tiles exceed the 9 of US-Cities, so Global-Scale's numbers are used.
@pytest.mark.parametrize(("validation_size", "validation_count", "first_name"), [(256, 1, "18"), (1024, 16, "2375")])
def test_convert_keeps_splits_road_length_and_alignment(
    run_patch_cli, tmp_path, validation_size, validation_count, first_name
):
    sizes = {"train": 400, "val": validation_size, "test": 200}
    data, output = write_split_dataset(tmp_path / "data", sizes), tmp_path / "cities"
    result = run_patch_cli("convert", data, "-o", output, "--tile-size", 256)
    assert f"4 train, {validation_count} val, 1 test" in result.stdout
    (dataset,) = find_datasets([output])
    assert dataset.protocol == "cityscale"
    assert next(tile.name for tile in dataset.tiles if tile.split == "val") == f"region_{first_name}"
    for split, size in sizes.items():
        length = sum(read_pickle(tile.truth).lengths.sum() for tile in dataset.tiles if tile.split == split)
        assert length == pytest.approx(build_street_grid(size).lengths.sum(), rel=0.01)
    for tile in dataset.tiles:
        x, y = densify_graph(read_pickle(tile.labels), 8).segments.mean(axis=1).astype(int).T
        assert (cv2.imread(str(tile.image))[y, x] == (220, 200, 180)).all()
    assert "already exists" in run_patch_cli("convert", data, "-o", output).stderr


def test_convert_without_validation_split_exits_2_and_writes_nothing(run_patch_cli, tmp_path):
    data = write_split_dataset(tmp_path / "data", {"train": 200})
    result = run_patch_cli("convert", data, "-o", tmp_path / "cities")
    assert result.exit_code == 2
    assert "val split contains no road" in result.stderr
    assert list(tmp_path.iterdir()) == [data]
