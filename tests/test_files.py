import os
from pathlib import Path

import pytest

from visadj_plugin import InputError
from visadj_plugin.files import atomic_output, check_distinct_outputs, check_output, output_directory


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("scene.png", "scene.prj", "labels.gpkg", "tiles/a.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("input")
    Path("symbolic.png").symlink_to("scene.png")
    Path("hard.png").hardlink_to("scene.png")
    Path("linked_tiles").symlink_to("tiles")


@pytest.mark.parametrize(
    ("output", "source"),
    [
        ("scene.png", "scene.png"),
        ("missing/../scene.png", "scene.png"),
        ("symbolic.png", "scene.png"),
        ("scene.png", "symbolic.png"),
        ("hard.png", "scene.png"),
        ("scene.shp", "scene.png"),  # The Shapefile would replace scene.prj.
        ("labels.gpkg", "labels.gpkg:roads"),
        ("linked_tiles/a.png", "tiles"),
    ],
)
def test_check_output_same_file_as_input_raises_input_error(output, source):
    with pytest.raises(InputError, match="is an input of this command"):
        check_output(output, overwrite=True, inputs=[None, 3, source])


def test_check_output_new_file_in_input_directory_is_accepted():
    assert check_output("tiles/roads.gpkg", inputs=["tiles"]) == Path("tiles/roads.gpkg")


def test_check_output_through_missing_directory_detects_existing_file():
    with pytest.raises(InputError, match="already exists"):
        check_output("missing/../scene.png")
    assert not Path("missing").exists()


def test_check_distinct_outputs_equal_resolved_paths_raises_input_error():
    check_distinct_outputs("tiles/b.png", None, "b.png")
    with pytest.raises(InputError, match="two outputs"):
        check_distinct_outputs("tiles/b.png", "linked_tiles/b.png")


def test_atomic_output_flushes_before_rename(monkeypatch):
    events = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append((os.fstat(descriptor).st_ino, path.exists())))
    path = Path("new.txt")
    with atomic_output(path) as temporary_path:
        temporary_path.write_text("new")
    assert events == [(path.stat().st_ino, False), (Path().stat().st_ino, True)]


def test_atomic_output_applies_umask_to_new_file_and_keeps_mode_of_replaced_file():
    Path("scene.png").chmod(0o640)
    for name in ("new.png", "scene.png"):
        with atomic_output(name, overwrite=True) as temporary_path:
            temporary_path.touch(0o600)
    assert Path("new.png").stat().st_mode == Path("labels.gpkg").stat().st_mode
    assert Path("scene.png").stat().st_mode & 0o777 == 0o640


def test_atomic_output_keeps_file_created_during_write():
    with pytest.raises(InputError, match="already exists"), atomic_output("new.txt") as temporary_path:
        temporary_path.write_text("first")
        Path("new.txt").write_text("second")
    assert Path("new.txt").read_text() == "second"
    assert not list(Path().glob(".writing-*"))


def test_atomic_output_replaces_link_and_keeps_its_target():
    with atomic_output("symbolic.png", overwrite=True) as temporary_path:
        temporary_path.write_text("new")
    assert (Path("symbolic.png").read_text(), Path("scene.png").read_text()) == ("new", "input")


@pytest.mark.parametrize("path", ["missing/../tiles", "tiles/run/1"])
def test_output_directory_on_failure_removes_only_created_directories(path):
    before = sorted(Path().rglob("*"))
    with pytest.raises(KeyboardInterrupt), output_directory(path) as directory:
        assert directory.is_dir()
        raise KeyboardInterrupt
    assert sorted(Path().rglob("*")) == before
