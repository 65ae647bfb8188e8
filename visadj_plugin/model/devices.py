"""Device and thread count selection. On a machine with no GPU driver, torch is not imported."""

import ctypes.util
import logging
import os
import sys
from pathlib import Path

from visadj_plugin.errors import InputError
from visadj_plugin.extras import is_extra_installed, require_extra

log = logging.getLogger(__name__)


def get_thread_count() -> int:
    """Return OMP_NUM_THREADS if it is set, otherwise the number of cores available to this process."""
    if (requested := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(requested) > 0:
        return int(requested)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _has_cuda_driver() -> bool:
    if sys.platform == "win32":
        return ctypes.util.find_library("nvcuda") is not None
    return Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()


def resolve_device(device: str) -> str:
    """Return a PyTorch device string. "auto" resolves to "cuda" if CUDA is available, otherwise to "cpu".

    Raises:
        InputError: PyTorch is not installed, or cannot allocate a tensor on `device`.
    """
    if device == "cpu" or (device == "auto" and not _has_cuda_driver()):
        return "cpu"
    if device == "auto" and not is_extra_installed("train"):
        log.info('Using the CPU. The GPU requires: pip install "visadj-road[train]"')
        return "cpu"
    require_extra("train", f"device={device!r}")
    import torch

    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device={device!r} is not available to PyTorch. Set --device to cpu or auto.") from error
    return device
