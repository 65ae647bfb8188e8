"""The output directory of a comparison: a patched copy of the checkout, and the settings that it was started with."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sam_road_patch.patcher import apply_patch, get_patch_status
from visadj_plugin.errors import InputError
from visadj_plugin.files import atomic_output, translate_write_errors

_SETTINGS_FILE = "table-settings.json"


@contextmanager
def open_workspace(directory: Path, checkout: Path, settings: dict[str, Any]) -> Iterator[Path]:
    """Lock `directory`, and yield the patched copy of `checkout` in it.

    Raises:
        InputError: `directory` has other contents, was started with other `settings`, or is in use.
    """
    get_patch_status(checkout)  # Validates the checkout before anything is written.
    scripts = sorted(checkout.glob("*.py"))
    source_hash = hashlib.sha256(b"".join(path.read_bytes() for path in scripts)).hexdigest()
    _record_settings(directory, settings | {"checkout": source_hash})
    try:
        lock = FileLock(directory / ".lock", timeout=0).acquire()
    except Timeout as error:
        raise InputError(f"{directory}: is in use by another run. Wait for it, or use another output.") from error
    with lock:
        copy = directory / "checkout"
        with translate_write_errors(copy):
            copy.mkdir(exist_ok=True)
            for path in scripts:
                shutil.copyfile(path, copy / path.name)
            if (checkout / "sam" / "segment_anything").is_dir():
                shutil.copytree(checkout / "sam/segment_anything", copy / "sam/segment_anything", dirs_exist_ok=True)
        apply_patch(copy)
        yield copy


def _record_settings(directory: Path, settings: dict[str, Any]) -> None:
    path, text = directory / _SETTINGS_FILE, json.dumps(settings, indent=1, default=str)
    if not path.exists():
        if any(directory.glob("[!.]*")):
            raise InputError(f"{directory}: is not empty, and contains no {_SETTINGS_FILE}. Use a new directory.")
        with atomic_output(path) as temporary_path:
            temporary_path.write_text(text)
        return
    try:
        stored, current = dict(json.loads(path.read_bytes())), json.loads(text)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: is not valid JSON. Use a new output directory.") from error
    if changed_keys := [key for key in current if stored.get(key) != current[key]]:
        raise InputError(f"{directory}: was started with another {', '.join(changed_keys)}. Use a new directory.")
