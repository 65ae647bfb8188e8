"""A pipeline that overlaps reading, inference and decoding of a stream of blocks."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.inference.stitch import WindowGraph
from visadj_plugin.inference.windows import WindowPixels

type _Batch[Block] = list[tuple[Block, list[WindowPixels]]]

MAX_READER_COUNT = 16
_MAX_BATCH_BLOCK_COUNT = 256  # so that a run of empty blocks still reports progress


def stream_window_graphs[Block](
    predictor: Predictor,
    read_block: Callable[[Block], list[WindowPixels]],
    blocks: Iterable[Block],
    thread_count: int,
) -> Generator[tuple[Block, list[WindowGraph]]]:
    """Yield each of `blocks` with its window graphs, in order. Memory does not grow with the number of blocks.

    Args:
        predictor: Its backend sets the size of a batch, and how many batches are processed concurrently.
        read_block: Reads the windows of a block. It is called from several threads.
        blocks: The units of reading. Consecutive blocks are grouped into a batch.
        thread_count: The number of CPU cores to use.
    """

    def predict_batch(batch: _Batch[Block]) -> list[tuple[Block, list[WindowGraph]]]:
        window_graphs = iter(predictor.predict_window_graphs([item for _, pixels in batch for item in pixels]))
        return [(block, list(islice(window_graphs, len(pixels)))) for block, pixels in batch]

    # A CPU backend uses all cores itself, and one reader is faster than it.
    reader_count = min(thread_count, MAX_READER_COUNT) if predictor.backend.batch_pixels else 1
    block_pixels = _map_concurrently(lambda block: (block, read_block(block)), blocks, reader_count)
    batches = _group_blocks(block_pixels, predictor)
    for results in _map_concurrently(predict_batch, batches, predictor.backend.concurrent_batch_count):
        yield from results


def _group_blocks[Block](
    block_pixels: Iterable[tuple[Block, list[WindowPixels]]], predictor: Predictor
) -> Iterator[_Batch[Block]]:
    """Yield a group once one more block of the same size would exceed the batch size."""
    batch: _Batch[Block] = []
    window_count = 0
    for block, pixels in block_pixels:
        batch.append((block, pixels))
        window_count += len(pixels)
        is_full = pixels and window_count + len(pixels) > predictor.get_batch_size(pixels[0].valid_mask.size)
        if is_full or len(batch) == _MAX_BATCH_BLOCK_COUNT:
            yield batch
            batch, window_count = [], 0
    if batch:
        yield batch


def _map_concurrently[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Like `Executor.map`, with at most 2 * `thread_count` items submitted."""
    executor = ThreadPoolExecutor(thread_count)
    futures: deque[Future[Result]] = deque()
    try:
        for item in items:
            futures.append(executor.submit(function, item))
            while futures and (len(futures) >= 2 * thread_count or futures[0].done()):
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
