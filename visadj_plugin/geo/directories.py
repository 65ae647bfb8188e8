"""Directory listing."""

from pathlib import Path

from visadj_plugin.errors import InputError


def list_directory(directory: Path) -> list[Path]:
    """Return the entries sorted by name, without hidden entries such as the `._*` files in macOS archives."""
    try:
        return sorted(entry for entry in directory.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise InputError(f"{directory}: cannot be read ({error.strerror}). Check its permissions.") from error
