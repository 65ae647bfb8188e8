import ast
import subprocess
import sys

import pytest

from sam_road_patch.edits import PLANNERS
from sam_road_patch.patcher import MARKER


def read_files(directory):
    return {path: (path.read_bytes(), path.stat().st_mode) for path in directory.rglob("*") if path.is_file()}


def rewrite_file(path, transform):
    path.write_bytes(transform(path.read_bytes()))


SOURCE_VARIANTS = {
    "as cloned": lambda source: source,
    "CRLF": lambda source: source.replace(b"\n", b"\r\n"),
    "BOM": lambda source: b"\xef\xbb\xbf" + source,
    "no last newline": lambda source: source.rstrip(),
    "Latin-1": lambda source: b"# coding: latin-1\n# caf\xe9\x0c\x85\n" + source,
    "reformatted, with tabs": lambda source: ast.unparse(ast.parse(source)).replace("    ", "\t").encode(),
}


@pytest.mark.parametrize("variant", SOURCE_VARIANTS)
def test_apply_then_revert_restores_original_bytes(checkout, run_patch_cli, variant):
    for name in PLANNERS:
        rewrite_file(checkout / name, SOURCE_VARIANTS[variant])
    (checkout / "train.py").chmod(0o755)
    before = read_files(checkout)
    assert run_patch_cli("status", checkout).stdout.count("not patched") == 4

    assert run_patch_cli("apply", checkout).exit_code == 0
    patched = read_files(checkout)
    assert sum(source.count(MARKER) for source, _ in patched.values()) == 13
    for path, (source, _) in patched.items():
        compile(source, path, "exec") if path.suffix == ".py" else None
        assert variant != "CRLF" or path.name not in PLANNERS or source.count(b"\n") == source.count(b"\r\n")
    assert run_patch_cli("status", checkout).stdout.count(": patched") == 4

    assert "already patched" in run_patch_cli("apply", checkout).stdout
    assert read_files(checkout) == patched
    run_patch_cli("revert", checkout)
    assert read_files(checkout) == before


def test_revert_preserves_user_edits(checkout, run_patch_cli):
    def edit_source(source):
        return source.replace(b"parse_args()", b"parse_args(None)") + b"\nmine = '# sam-road-patch'\n"

    expected = edit_source((checkout / "train.py").read_bytes())
    run_patch_cli("apply", checkout)
    rewrite_file(checkout / "train.py", edit_source)
    assert "already patched" in run_patch_cli("apply", checkout).stdout
    run_patch_cli("revert", checkout)
    assert (checkout / "train.py").read_bytes() == expected


def test_revert_removes_reformatted_insertions(checkout, run_patch_cli):
    before = ast.dump(ast.parse((checkout / "dataset.py").read_bytes()))
    run_patch_cli("apply", checkout)
    subprocess.run(
        [sys.executable, "-m", "ruff", "format", "-n", "--line-length=60", checkout / "dataset.py"], check=True
    )
    assert "already patched" in run_patch_cli("apply", checkout).stdout
    run_patch_cli("revert", checkout)
    assert ast.dump(ast.parse((checkout / "dataset.py").read_bytes())) == before


def test_apply_restores_deleted_insertion(checkout, run_patch_cli):
    run_patch_cli("apply", checkout)
    patched = read_files(checkout)
    lines = (checkout / "inferencer.py").read_bytes().splitlines(keepends=True)
    (checkout / "inferencer.py").write_bytes(b"".join(line for line in lines if b"adopt_pairs" not in line))
    assert "inferencer.py: partly patched" in run_patch_cli("status", checkout).stdout
    run_patch_cli("apply", checkout)
    assert read_files(checkout) == patched


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("inferencer.py", b".infer_toponet(", b".link(", "expected exactly one assignment from a call of .infer_t"),
        ("dataset.py", b"road_mask_pattern", b"roads", "expected the file name pattern road_mask_pattern"),
        ("test.py", b"SAMRoadplus", b"Mine", "expected a call of SAMRoadplus()"),
        ("train.py", b"parse_args()", b"parse_args(); x = 1", "must be on its own line"),
        ("train.py", b"parse_args()", b"parse_args(", "is not valid Python"),
    ],
)
def test_apply_missing_anchor_exits_2_and_modifies_nothing(checkout, run_patch_cli, file, old, new, message):
    rewrite_file(checkout / file, lambda source: source.replace(old, new))
    before = read_files(checkout)
    result = run_patch_cli("apply", checkout)
    assert result.exit_code == 2 and file in result.stderr and message in result.stderr
    assert read_files(checkout) == before


def test_apply_non_checkout_directory_exits_2(checkout, run_patch_cli):
    (checkout / "dataset.py").unlink()
    result = run_patch_cli("apply", checkout)
    assert result.exit_code == 2 and "missing dataset.py" in result.stderr
