"""Patch a checkout. Only complete, marked lines are inserted, so removing them restores the original bytes."""

import ast
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

from sam_road_patch.edits import HOOKS_ALIAS, PLANNERS, AnchorNotFoundError, plan_insertions
from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike, atomic_output

MARKER = b"# sam-road-patch"
_BOM = b"\xef\xbb\xbf"


def apply_patch(checkout: PathLike) -> list[Path]:
    """Patch all target files or none, and return the modified paths."""
    patched, errors = {}, []
    for path in _list_target_files(checkout):
        try:
            patched[path] = _add_insertions(path, _read_source(path))
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join([*errors, "No file was modified. Restore these statements, or clone again."]))
    return _write_sources(patched)


def revert_patch(checkout: PathLike) -> list[Path]:
    """Remove the inserted lines, and return the modified paths."""
    return _write_sources({path: _remove_insertions(path, _read_source(path)) for path in _list_target_files(checkout)})


def get_patch_status(checkout: PathLike) -> dict[str, str]:
    """Map each target file name to "patched", "not patched" or "partly patched"."""
    states = {}
    for path in _list_target_files(checkout):
        source = _read_source(path)
        if _remove_insertions(path, source) == source:
            states[path.name] = "not patched"
        else:
            states[path.name] = "patched" if _add_insertions(path, source) == source else "partly patched"
    return states


def _list_target_files(checkout: PathLike) -> list[Path]:
    if missing := [name for name in PLANNERS if not Path(checkout, name).is_file()]:
        raise InputError(
            f"{checkout}: is not a SAM-Road checkout: missing {', '.join(missing)}. "
            "Set checkout to a clone of earth-insights/samroadplus or htcr/sam_road."
        )
    return [Path(checkout, name) for name in PLANNERS]


def _read_source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from error


def _parse_source(path: Path, source: bytes) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path}: is not valid Python ({error}). Fix the syntax error.") from error


def _split_lines(source: bytes) -> tuple[bytes, list[bytes]]:
    body = source.removeprefix(_BOM)
    return source[: len(source) - len(body)], body.splitlines(keepends=True)


def _remove_insertions(path: Path, source: bytes) -> bytes:
    """Remove whole statements, because a formatter may have wrapped an inserted line."""
    bom, lines = _split_lines(source)
    inserted_indices: set[int] = set()
    for node in ast.walk(_parse_source(path, source)):
        if isinstance(node, ast.Import | ast.Assign | ast.Expr):
            text = b"".join(lines[node.lineno - 1 : node.end_lineno])
            if MARKER in text and HOOKS_ALIAS.encode() in text:
                inserted_indices.update(range(node.lineno - 1, node.end_lineno or 0))
    return bom + b"".join(line for index, line in enumerate(lines) if index not in inserted_indices)


def _add_insertions(path: Path, source: bytes) -> bytes:
    original = _remove_insertions(path, source)
    try:
        insertions = plan_insertions(path.name, _parse_source(path, original))
    except AnchorNotFoundError as error:
        raise InputError(f"{path}: expected {error}.") from None
    bom, lines = _split_lines(original)
    insertions_by_index: dict[int, bytes] = {}
    for statement, code, after in insertions:
        first_index = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ()))) - 1
        last_index = (statement.end_lineno or 0) - 1
        indent, newline = (
            lines[first_index][: statement.col_offset],
            re.search(rb"\r\n?|\n", lines[last_index if after else first_index]),
        )
        trailing_code = lines[last_index][statement.end_col_offset :].partition(b"#")[0]
        if indent.strip() or (after and trailing_code.strip()) or not newline:
            raise InputError(f"{path}: the statement at line {first_index + 1} must be on its own line.")
        line_index = last_index + 1 if after else first_index
        insertions_by_index[line_index] = (
            insertions_by_index.get(line_index, b"") + indent + code.encode() + b"  " + MARKER + newline[0]
        )
    patched = bom + b"".join(insertions_by_index.get(index, b"") + line for index, line in enumerate([*lines, b""]))
    # Keep the source if it differs only in formatting.
    return source if ast.dump(_parse_source(path, patched)) == ast.dump(_parse_source(path, source)) else patched


def _write_sources(contents: dict[Path, bytes]) -> list[Path]:
    changed_paths = [path for path, content in contents.items() if content != _read_source(path)]
    with ExitStack() as stack:  # Every file is written before any is replaced.
        for path in changed_paths:
            temporary_path = stack.enter_context(atomic_output(path.resolve(), overwrite=True))
            temporary_path.write_bytes(contents[path])
            shutil.copymode(path, temporary_path)
    return changed_paths
