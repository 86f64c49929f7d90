"""Keep the numerical libraries to one thread."""

import functools
import sys
from contextlib import AbstractContextManager

from threadpoolctl import ThreadpoolController


def one_thread() -> AbstractContextManager[object]:
    """Limit BLAS and OpenMP to one thread: from now on, or to the end of a `with` block."""
    limit: AbstractContextManager[object] = _controller(len(sys.modules)).limit(limits=1)
    return limit


@functools.lru_cache(maxsize=1)
def _controller(modules: int) -> ThreadpoolController:
    """Find the loaded libraries. That is slow, so it is done again only once more `modules` are imported."""
    return ThreadpoolController()
