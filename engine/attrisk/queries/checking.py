"""Before a shortcut is used, compare it with the model's own answers on a sample."""

import math
import time
from dataclasses import replace

import numpy as np

from attrisk.data.table import Records
from attrisk.queries.grid import Grid
from attrisk.queries.owners import NoShortcut
from attrisk.queries.recipe import Path, Recipe
from attrisk.queries.tallier import Tallier
from attrisk.targets.target import Target

_SPREAD_RECORDS = 256
_EXTREME_COLUMNS = 64
_QUERIES = 2_048
_FEWEST_RECORDS = 4
_VARIED_AXES = 4
_TOLERANCE = 2e-5  # single precision


def probe_of(records: Records) -> Records:
    """Records spread through a block, and those with each column's extremes and its first missing value."""
    spread = np.linspace(0, len(records) - 1, min(len(records), _SPREAD_RECORDS)).astype(int)
    columns = list(records.columns.values())[:_EXTREME_COLUMNS]
    extremes = [place for held in columns for place in (held.argmin(), held.argmax())]
    return records.take(np.random.default_rng(0).permutation(np.union1d(spread, extremes)))


def checked(recipe: Recipe, target: Target, probe: Records) -> Tallier:
    """The recipe's tallier for a corner of its grid. Raises `NoShortcut` unless it agrees with the model."""
    small = replace(recipe, grid=_corner(recipe.grid))
    count = max(_FEWEST_RECORDS, _QUERIES // (len(small.axes[0]) * small.grid.size))
    records, tallier = probe.take(slice(count)), small.tallier(target)
    fast = tallier.tally(records).tallies
    own = replace(small, path=Path.PLAIN).tallier(target).tally(records).tallies
    for ours, theirs in zip(vars(fast).values(), vars(own).values(), strict=True):
        if not np.allclose(ours, theirs, rtol=0, atol=_TOLERANCE):
            raise NoShortcut("a shortcut's answers differed from its own on a sample")
    return tallier


def seconds_per_query(tallier: Tallier, probe: Records) -> float:
    """Time a small batch, and a larger one if a call's fixed cost may have been most of the first."""
    asker = tallier.enumeration.asker
    records = probe.select(tallier.known).take(slice(min(_SPREAD_RECORDS, asker.stretch)))
    ask, axes = asker.about(records), 1 + len(tallier.enumeration.grid.axes)

    def timed(count: int, variants: int) -> float:
        started = time.perf_counter()
        ask(slice(count), [np.zeros(variants, int)] * axes)
        return time.perf_counter() - started

    small, fixed = timed(len(records), 1), timed(1, 1)
    if small > 0.02 and small > 4 * fixed:
        return small / len(records)
    # Work units are large, so the fixed cost, which is the same in both batches, is left out.
    large = timed(len(records), 16)
    repeated = max(large - small, large / 10) / (15 * len(records))
    # Repeats find the model in the processor's cache, and a small batch does not. A work unit lies between.
    return math.sqrt(repeated * max(repeated, (small - fixed) / len(records)))


def _corner(grid: Grid) -> Grid:
    """A few dozen points: several values on a few axes, and one on each of the others."""
    random = np.random.default_rng(0)
    varied = random.permutation(len(grid.axes))[:_VARIED_AXES]
    most = math.ceil(32 ** (1 / max(len(varied), 1)))
    counts = [min(len(axis), most if index in varied else 1) for index, axis in enumerate(grid.axes)]
    places = (
        random.choice(len(axis), count, replace=False) for axis, count in zip(grid.axes, counts, strict=True)
    )
    return Grid(tuple(axis.take(place) for axis, place in zip(grid.axes, places, strict=True)))
