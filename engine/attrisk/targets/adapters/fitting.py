"""The conditions under which every trainer fits: one thread, no warnings, and no unseeded draws."""

import contextlib
import warnings
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from attrisk import seeds

STORED_SETTINGS = "the settings stored in the model"


@contextlib.contextmanager
def controlled(seed: int) -> Iterator[None]:
    """Fit on one thread and without warnings within this block.

    numpy's global generator is seeded meanwhile, for steps that take no seed, such as `mutual_info_classif`.
    """
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seeds.derive(seed, "numpy"))  # noqa: NPY002
    try:
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        np.random.set_state(state)  # noqa: NPY002
