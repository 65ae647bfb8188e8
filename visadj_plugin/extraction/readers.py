"""Reading of blocks in other processes. Reader threads would hold the GIL that a GPU's kernel launches require."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from visadj_plugin.extraction.blocks import Job, deserialize_job
from visadj_plugin.inference.streaming import MAX_READER_COUNT
from visadj_plugin.inference.windows import WindowPixels
from visadj_plugin.processes import get_process_pool

# Below these, starting the processes takes longer than they save.
MIN_BLOCK_COUNT = 40
MIN_THREAD_COUNT = 4


def should_read_in_processes(job: Job, block_count: int) -> bool:
    """Return whether reader processes are faster than reader threads."""
    is_decoded_once = any(source.is_row_encoded for source in job.scene.mosaic.sources)  # by each process
    is_large = block_count >= MIN_BLOCK_COUNT and job.thread_count >= MIN_THREAD_COUNT
    return job.device != "cpu" and is_large and not is_decoded_once


@contextmanager
def open_process_reader(job: Job) -> Iterator[Callable[[range], list[WindowPixels]]]:
    """Yield a thread-safe equivalent of `job.read_block`."""
    pool, serialized_job = get_process_pool(min(job.thread_count, MAX_READER_COUNT)), pickle.dumps(job)
    with tempfile.TemporaryDirectory(prefix="visadj-") as directory:

        def read_block(block: range) -> list[WindowPixels]:
            # A file is read in one call. A pipe delivers 64 KB at a time, and acquires the GIL for each.
            path = Path(directory, str(block.start))
            pool.submit(_write_block, serialized_job, block, path).result()
            content = path.read_bytes()
            path.unlink()
            return pickle.loads(content)

        yield read_block


def _write_block(serialized_job: bytes, block: range, path: Path) -> None:
    path.write_bytes(pickle.dumps(deserialize_job(serialized_job).read_block(block), pickle.HIGHEST_PROTOCOL))
