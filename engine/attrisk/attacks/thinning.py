"""A seeded sample of an exact size, for learners that cannot afford every record."""

import numpy as np

from attrisk import seeds
from attrisk.arrays import Ints


def thin(rows: Ints, most: int, seed: int) -> Ints:
    """The places of at most `most` of the rows, in order. A smaller sample lies inside a larger one."""
    if len(rows) <= most:
        return np.arange(len(rows))
    return np.sort(np.argpartition(seeds.uniform(seed, "thinning", rows), most)[:most])
