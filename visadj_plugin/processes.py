"""The pool of single-threaded worker processes that read imagery."""

from concurrent.futures import Executor

# GDAL's block cache grows by more than the 300 MB at which loky restarts a worker with a warning.
WORKER_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}


def get_process_pool(worker_count: int) -> Executor:
    """Return the shared pool. Its workers exit when idle, and do not run the caller's script again."""
    from loky import get_reusable_executor

    return get_reusable_executor(worker_count, timeout=20, env=WORKER_ENVIRONMENT)
