"""The threads and the GPU that the running work unit may use, and limits for the numerical libraries."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar

from threadpoolctl import ThreadpoolController

_ALLOWED = ContextVar("threads", default=1)
_HAS_GPU = ContextVar("gpu", default=False)
_JOBLIB_LIMIT = "LOKY_MAX_CPU_COUNT"  # what `n_jobs=-1` and LightGBM's default come to


def allowed() -> int:
    """Give the number of threads for a model's fit or its answers: the running unit's CPUs, or else one."""
    return _ALLOWED.get()


def has_gpu() -> bool:
    """Tell whether the running unit's model asked for a GPU."""
    return _HAS_GPU.get()


@contextlib.contextmanager
def allowing(threads: int, *, gpu: bool = False) -> Iterator[None]:
    """Set both within this block. By itself that limits no library."""
    before = _ALLOWED.set(threads), _HAS_GPU.set(gpu)
    try:
        yield
    finally:
        _ALLOWED.reset(before[0])
        _HAS_GPU.reset(before[1])


@contextlib.contextmanager
def within_allowed() -> Iterator[None]:
    """Give BLAS, OpenMP and joblib that number within this block."""
    before = os.environ.get(_JOBLIB_LIMIT)
    os.environ[_JOBLIB_LIMIT] = str(allowed())
    try:
        with limit_libraries(allowed()):
            yield
    finally:
        os.environ.pop(_JOBLIB_LIMIT, None)
        os.environ.update({} if before is None else {_JOBLIB_LIMIT: before})


def one_thread() -> AbstractContextManager[object]:
    """Keep attrisk's own arithmetic to one thread, so that its results do not depend on `allowed`."""
    return limit_libraries(1)


def limit_libraries(threads: int) -> AbstractContextManager[object]:
    """Limit BLAS and OpenMP: from now on, or to the end of a `with` block."""
    limit: AbstractContextManager[object] = _controller(len(sys.modules)).limit(limits=threads)
    return limit


@functools.lru_cache(maxsize=1)
def _controller(modules: int) -> ThreadpoolController:
    """Find the loaded libraries. That is slow, so it is done again only once more `modules` are imported."""
    return ThreadpoolController()
