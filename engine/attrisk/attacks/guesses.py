"""From strengths to guesses: the strongest value wins, and the seeded hash breaks ties."""

from dataclasses import dataclass

import numpy as np

from attrisk import seeds
from attrisk.arrays import Bools, Floats, Ints
from attrisk.attacks import across

TOLERANCE = 1e-12  # relative: sums over a grid differ by this much with the order of adding


@dataclass(frozen=True)
class Guesses:
    """One attack's guess for each of some records."""

    values: Ints
    score: Floats
    """How far the guessed value's strength lies above the next; 0 for a tie."""
    tied: Bools
    strengths: Floats
    """Of (record, value)."""

    def favouring(self, value: int) -> Floats:
        """One value's strength less the strongest other's, by which to rank records."""
        return self.strengths[:, value] - across.largest(np.delete(self.strengths, value, axis=1))


def above_usual(probabilities: Floats, usual: Floats) -> Floats:
    """Strengths that favour the value whose probability is furthest above its usual share.

    That maximises the covariance in MCC, where the likeliest value would seldom be a rare one. The 1 gives
    ties a scale to be judged on, and a value that never occurs is never favoured.
    """
    return np.where(usual > 0, 1 + probabilities - usual, 0)


def choose(strengths: Floats, seed: int, split: str, rows: Ints) -> Guesses:
    """Each record's strongest value. Among equals, each is as likely as any other."""
    best = strengths[:, 0].astype(float)
    second = np.full(len(best), -np.inf)
    values = np.zeros(len(best), np.int16)
    for value in range(1, strengths.shape[1]):
        strength = strengths[:, value]
        np.maximum(values, (strength > best) * np.int16(value), out=values)
        np.maximum(second, np.minimum(best, strength), out=second)
        np.maximum(best, strength, out=best)

    floor = best - TOLERANCE * np.abs(best)
    tied = second >= floor
    which = np.flatnonzero(tied)
    level = strengths.take(which, axis=0) >= floor[which, None]
    values[which] = _pick(level, seeds.uniform(seed, f"tie/{split}", rows[which]))
    return Guesses(values, (best - second) * ~tied, tied, strengths)


def _pick(level: Bools, draws: Floats) -> Ints:
    """For each record, the true entry of `level` that its draw falls on."""
    to_pass = (draws * across.total(level)).astype(np.int16)
    picked = np.zeros(len(draws), np.int16)
    for entry in level.T:
        to_pass -= entry
        picked += to_pass >= 0
    return picked
