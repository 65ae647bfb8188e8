"""Attribute columns: NumPy arrays of numbers, or object arrays of scalars with None for null."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

_SCALAR_TYPES = (str, bool, int, float, type(None))
_INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def normalize_column(values: np.ndarray | list) -> np.ndarray:
    """Return a numeric or boolean array if all values allow it, and otherwise an object array of scalars."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return values
    items = [value if type(value) in _SCALAR_TYPES else _convert_to_scalar(value) for value in values]
    types = set(map(type, items))
    if types in ({bool}, {int}, {float}, {int, float}):
        return np.array(items)
    return np.array(items, object)


def find_nulls(values: np.ndarray) -> np.ndarray:
    """Return a mask of the values that are None or NaN."""
    return np.equal(values, None) | (values != values) if values.dtype == object else values != values  # type: ignore[call-overload]


def parse_numbers(values: np.ndarray) -> np.ndarray:
    """Return `values` as floats, with NaN for those that are not finite numbers."""
    numbers = values.astype(np.float64) if values.dtype.kind in "biuf" else np.array([*map(_parse_number, values)])
    return np.where(np.isfinite(numbers), numbers, np.nan)


def to_python_values(values: np.ndarray) -> list[Any]:
    """Return `values` as a list, with None instead of NaN and infinity."""
    if values.dtype.kind in "biu" or (values.dtype.kind == "f" and np.isfinite(values).all()):
        return values.tolist()
    return [None if isinstance(value, float) and not math.isfinite(value) else value for value in values.tolist()]


def to_uniform_type(values: np.ndarray) -> np.ndarray:
    """Convert a column for formats with typed fields: to text or floats, or to masked integers or booleans."""
    if values.dtype.kind in "biuf":
        return values
    items = to_python_values(values)
    types = set(map(type, items)) - {type(None)}
    if types in ({bool}, {int}):
        integers = np.array([False if item is None else item for item in items])
        if integers.dtype.kind in "bi":
            return np.ma.masked_array(integers, [item is None for item in items])
    elif types and types <= {bool, int, float}:
        return parse_numbers(values)
    return np.array([item if item is None else str(item) for item in items], object)


def make_unique_names(names: Iterable[str], reserved_names: Iterable[str] = (), max_length: int = 200) -> list[str]:
    """Truncate `names` to `max_length` bytes, and append a number to those that collide, ignoring case as GDAL does."""
    used_names = {name.lower() for name in reserved_names}
    unique_names = []
    for name in names:
        candidate, count = _truncate_text(name, max_length), 0
        while not candidate or candidate.lower() in used_names:
            count += 1
            candidate = f"{_truncate_text(name, max_length - len(str(count)) - 1)}_{count}"
        used_names.add(candidate.lower())
        unique_names.append(candidate)
    return unique_names


def format_xml_text(value: object) -> str:
    """Convert `value` to text, and replace the characters that XML cannot represent. It escapes no markup."""
    return _INVALID_XML_CHARACTERS.sub("\ufffd", str(value))


def _truncate_text(text: str, max_bytes: int) -> str:
    return text.encode(errors="replace")[:max_bytes].decode(errors="ignore")


def _convert_to_scalar(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.number | np.bool_ | np.str_):
        value = value.tolist()
    if isinstance(value, list | tuple | set):
        return ";".join(map(str, value))  # OpenStreetMap's notation for multiple values.
    if isinstance(value, dict):
        return json.dumps(value, default=str)
    return value if isinstance(value, _SCALAR_TYPES) else str(value)


def _parse_number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
