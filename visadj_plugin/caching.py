"""The location of the disk cache."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory() -> Path:
    """Return `VISADJ_CACHE` if it is set, otherwise the platform's user cache directory."""
    return Path(os.environ.get("VISADJ_CACHE") or user_cache_path("visadj"))
