"""Lazy numba compilation of sequential loops."""

import sys
import time
from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, cast

# About the CPU time of importing and initializing numba, and loading its cache.
_INTERPRETER_BUDGET_SECONDS = 0.6
_ESTIMATED_SECONDS_PER_ROW = 3e-6


class _Kernel:
    """Proxy that imports numba and creates the dispatcher on first use, from Python or from another kernel."""

    def __init__(self, function: Callable[..., Any], **options: Any):
        update_wrapper(self, function)
        self.py_func = function
        self.targetoptions = options  # numba reads `py_func` and `targetoptions` to inline a callee.

    @cached_property
    def _dispatcher(self) -> Any:
        import numba

        try:
            return numba.njit(cache=True, nogil=True, **self.targetoptions)(self.py_func)
        except RuntimeError:  # No cache directory is writable.
            return numba.njit(nogil=True, **self.targetoptions)(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        return self._dispatcher._numba_type_

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._dispatcher(*arguments, **keywords)


class _AdaptiveKernel(_Kernel):
    """Kernel that is interpreted until all such kernels together have used the time that loading numba takes."""

    _interpreted_seconds = 0.0

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        row_count = max(len(argument) for argument in arguments if getattr(argument, "ndim", 0))
        estimated_seconds = _AdaptiveKernel._interpreted_seconds + row_count * _ESTIMATED_SECONDS_PER_ROW
        if estimated_seconds > _INTERPRETER_BUDGET_SECONDS or "numba" in sys.modules:
            return self._dispatcher(*arguments, **keywords)
        start_time = time.thread_time()
        result = self.py_func(*arguments, **keywords)
        _AdaptiveKernel._interpreted_seconds += time.thread_time() - start_time
        return result


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with numba on its first call. It releases the GIL, and is cached on disk if possible."""
    return cast(Function, _Kernel(function))


def compile_inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `compile_kernel`, for a helper that is inlined into the kernels that call it."""
    return cast(Function, _Kernel(function, inline="always"))


def compile_adaptive_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `compile_kernel`, but interpret small inputs without importing numba.

    The cost of `function` must be linear in its longest array argument, and it must call no other kernel.
    It must not compute in float32, which NumPy and numba promote differently.
    """
    return cast(Function, _AdaptiveKernel(function))
