"""Chunked evaluation of row-wise functions over many nodes or edges."""

from collections.abc import Callable

import torch
from torch import Tensor

_CPU_CHUNK_ROWS = 2048  # fits the cache, which keeps the time per row constant
_MAX_CHUNK_ROWS = 65_535  # the CUDA grid limit on the batch of an attention kernel


def apply_in_chunks(function: Callable[..., tuple[Tensor, ...]], *inputs: Tensor) -> tuple[Tensor, ...]:
    """Return `function(*inputs)`. Each output row must depend only on the same row of `inputs`."""
    # Under autograd, each chunk allocates a gradient for every lookup table that it reads, so chunks are large.
    is_cpu_inference = inputs[0].device.type == "cpu" and not torch.is_grad_enabled()
    chunk_rows = _CPU_CHUNK_ROWS if is_cpu_inference else _MAX_CHUNK_ROWS
    if torch.compiler.is_exporting() or len(inputs[0]) <= chunk_rows:
        return function(*inputs)
    chunks = zip(*(tensor.split(chunk_rows) for tensor in inputs), strict=True)
    return tuple(torch.cat(outputs) for outputs in zip(*(function(*chunk) for chunk in chunks), strict=True))
