"""CSV files as people and spreadsheets save them: any common delimiter, title rows, and columns in any order."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from visadj_plugin.errors import InputError

_MAX_FIELD_LENGTH = 100_000_000
_MAX_HEADER_LINE_NUMBER, _MAX_HEADER_LENGTH = 1000, 10_000
# Matches the first non-empty cell of an empty row, a spreadsheet's total row or a Markdown code fence.
_NON_DATA_ROW = re.compile(r"|total:?|```", re.IGNORECASE)
_DELIMITERS = ",;\t|"


def iter_csv_rows(path: Path, column_names: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the stripped cells in `column_names` of each non-empty row below the header."""
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig", errors="replace")).readlines()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path and permissions.") from error
    header_index, delimiter, header = _find_header(path, lines, column_names)
    column_indices = [header.index(_normalize_name(name)) for name in column_names]
    csv.field_size_limit(_MAX_FIELD_LENGTH)
    reader = csv.reader(lines[header_index + 1 :], delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            line_number = header_index + 1 + reader.line_num
            cells = [unicodedata.normalize("NFKC", cell).strip() for cell in row]  # Non-breaking spaces and similar.
            is_header = lines[line_number - 1].strip() == lines[header_index].strip()
            if is_header or _NON_DATA_ROW.fullmatch(next(filter(None, cells), "")):
                continue
            if len(cells) <= max(column_indices) or any(cells[len(header) :]):
                raise InputError(
                    f"{path}: line {line_number} is truncated or malformed: it has {len(cells)} cells, and the header "
                    f"has {len(header)}. Fix or remove it; a value that contains {delimiter!r} must be quoted."
                )
            yield line_number, [cells[index] for index in column_indices]
    except csv.Error as error:
        raise InputError(f"{path}: line {header_index + 1 + reader.line_num} is not valid CSV ({error}).") from error


def _find_header(path: Path, lines: list[str], column_names: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the line index, delimiter and normalized names of the first line that has all `column_names`."""
    expected_names = set(map(_normalize_name, column_names))
    for index, line in enumerate(lines[:_MAX_HEADER_LINE_NUMBER]):
        for delimiter in _DELIMITERS:
            names = [_normalize_name(cell) for cell in line[:_MAX_HEADER_LENGTH].split(delimiter)]
            if expected_names <= set(names) and "\0" not in line:
                return index, delimiter, names
    raise InputError(
        f"{path}: has no header with {' and '.join(column_names)}. Save it as a UTF-8 CSV file with those columns."
    )


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()
