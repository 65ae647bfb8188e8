"""Reading of JSON and YAML settings files, with limits on size, nesting and alias expansion."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from visadj_plugin.errors import InputError

_MAX_FILE_BYTES = 256 * 1024
_MAX_VALUE_COUNT = 100_000  # after YAML aliases are expanded
_MAX_DEPTH = 32


def read_json(path: Path) -> Any:
    """Return the content of a JSON file, or raise InputError."""
    with _translate_syntax_errors(path, "JSON", ValueError):
        document = json.loads(_read_bounded_bytes(path))
        _check_expanded_size(document, path)
        return document


def read_yaml(path: Path) -> Any:
    """Return the content of a YAML file, or raise InputError. No tag can construct an object."""
    import yaml

    # PyYAML raises LookupError or AttributeError for a scalar that does not match its explicit tag.
    with _translate_syntax_errors(path, "YAML", yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError):
        content = _read_bounded_bytes(path)
        # The node graph is checked first, because constructing values expands merge keys.
        _check_expanded_size(yaml.compose(content, yaml.SafeLoader), path)
        return yaml.safe_load(content)


def _read_bounded_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"{path}: exceeds {_MAX_FILE_BYTES // 1024} KiB, the limit for a settings file.")
    return content


@contextmanager
def _translate_syntax_errors(path: Path, format_name: str, *error_types: type[Exception]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{path}: is nested more than {_MAX_DEPTH} levels deep.") from None
    except error_types as error:
        raise InputError(f"{path}: is not {format_name} ({' '.join(str(error).split())}). Correct it.") from error


def _check_expanded_size(document: Any, path: Path) -> None:
    """`document` consists of JSON values or of YAML nodes, whose `value` is a list of nodes or of node pairs."""
    stack, value_count = [(document, 0)], 1
    while stack:
        item, depth = stack.pop()
        value = getattr(item, "value", item)
        children = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
        value_count += len(children)
        if depth > _MAX_DEPTH:
            raise RecursionError
        if value_count > _MAX_VALUE_COUNT:
            raise InputError(f"{path}: expands to more than {_MAX_VALUE_COUNT} values.")
        stack += [(child, depth + (not isinstance(child, tuple))) for child in children]
