"""Execution of blocks in this process, in local workers, or on a Dask cluster."""

import logging
import pickle
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, wait
from contextlib import closing, nullcontext
from itertools import islice
from typing import Any

from visadj_plugin.errors import InputError
from visadj_plugin.extraction.blocks import BlockResult, Job, deserialize_job
from visadj_plugin.extraction.readers import open_process_reader, should_read_in_processes
from visadj_plugin.extras import require_extra
from visadj_plugin.inference.streaming import stream_window_graphs
from visadj_plugin.processes import WORKER_ENVIRONMENT

log = logging.getLogger(__name__)

type Results = Generator[tuple[range, BlockResult]]
_MAX_RESTART_COUNT = 3


def run_blocks(job: Job, blocks: Sequence[range], *, workers: int = 1, scheduler: str | None = None) -> Results:
    """Yield each block with its result, in order of completion."""
    if scheduler is not None:
        return _run_on_cluster(job, blocks, scheduler)
    if min(workers, len(blocks)) > 1:
        return _run_in_processes(job, blocks, min(workers, len(blocks)))
    if len(blocks) > 1 and (job.thread_count > 1 or job.device != "cpu"):
        return _run_pipelined(job, blocks)
    return ((block, job.extract_block(block)) for block in blocks)


def _run_pipelined(job: Job, blocks: Sequence[range]) -> Results:
    """Read, infer and decode different blocks concurrently."""
    predictor = job.load_predictor()
    reader = open_process_reader(job) if should_read_in_processes(job, len(blocks)) else nullcontext(job.read_block)
    with reader as read_block, closing(stream_window_graphs(predictor, read_block, blocks, job.thread_count)) as stream:
        for block, window_graphs in stream:
            yield block, job.collect_result(predictor, block, window_graphs)


def _extract_serialized_block(serialized_job: bytes, block: range) -> BlockResult:
    try:
        return deserialize_job(serialized_job).extract_block(block)
    except InputError as error:
        # Dask pickles the chained errors too, and sends a plain Exception if that fails, as it does for GDAL's.
        error.__cause__ = error.__context__ = None
        raise


def _iter_completed_blocks(
    executor: Executor, job: Job, blocks: Sequence[range], get_queue_size: Callable[[], int]
) -> Results:
    """Keep at most `get_queue_size()` blocks submitted, so that memory does not grow with the scene."""
    unsubmitted, running = iter(blocks), dict[Any, range]()
    serialized_job = pickle.dumps(job)  # once, since a mosaic can have thousands of sources
    while True:
        for block in islice(unsubmitted, max(get_queue_size() - len(running), 0)):
            running[executor.submit(_extract_serialized_block, serialized_job, block)] = block
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(future), future.result()


def _run_in_processes(job: Job, blocks: Sequence[range], workers: int) -> Results:
    # loky, unlike multiprocessing, does not run the caller's script again in each worker.
    from loky import ProcessPoolExecutor

    remaining_blocks, failure_count = dict.fromkeys(blocks), 0
    while remaining_blocks:
        # The timeout makes idle workers exit if this process is killed.
        environment = WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": str(job.thread_count)}
        executor = ProcessPoolExecutor(workers, timeout=20, env=environment)
        try:
            for block, result in _iter_completed_blocks(executor, job, list(remaining_blocks), lambda: 2 * workers):
                del remaining_blocks[block]
                failure_count = 0
                yield block, result
        except BrokenExecutor as error:
            if (failure_count := failure_count + 1) > _MAX_RESTART_COUNT:
                raise InputError(
                    f"{job.scene.mosaic.name}: workers crashed {failure_count} times in a row, probably out of memory. "
                    f"Run the command again with --workers below {workers}."
                ) from error
            log.warning("A worker process crashed. Its blocks are resubmitted.")
        finally:
            executor.shutdown(kill_workers=True)


def _run_on_cluster(job: Job, blocks: Sequence[range], address: str) -> Results:
    require_extra("cluster", "--scheduler")
    from distributed import Client

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{address}: no Dask scheduler responds at this address. Start one with `dask scheduler`."
        ) from error
    with client:
        if not client.nthreads():
            log.warning("%s: has no workers yet. Start some with `dask worker %s`.", address, address)
        executor = client.get_executor(pure=False)
        yield from _iter_completed_blocks(executor, job, blocks, lambda: 2 + 2 * sum(client.nthreads().values()))
