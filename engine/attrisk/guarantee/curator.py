"""The one way from the records to a private model: sums and lists with noise, paid for from a budget.

Each answer is zero-concentrated differentially private (Bun and Steinke, 2016) for adding or removing one
person with all their records. OpenDP draws the noise, on integers and from the system's own randomness,
and works out what each answer costs.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from opendp import combinators, domains, measurements, metrics
from opendp.mod import enable_features
from scipy.special import ndtri

from attrisk.core.arrays import Array, Floats, Ints
from attrisk.core.limits import FALSE_POSITIVES

enable_features("contrib")

DELTA = 1e-6
"""The delta that is stated with epsilon. It includes `LIST_DELTA`."""
LIST_DELTA = 1e-8
"""The most by which all lists together may fail, by naming a value that one person has brought in."""
SENSITIVITY = 1 << 16
"""The most by which one person moves the integer sums of one answer, in Euclidean length."""
_SHORT_OF = 1 - 1e-4  # keeps rounding from carrying a length or the spending past its bound
_INTEGERS = domains.atom_domain(T="i64")


def rho_for(found: float) -> float:
    """Give the budget under which no attack finds more than a share of the members; 0 if there is none.

    At false positives a, an attack finds at most exp(-(sqrt(ln(1/a)) - sqrt(rho))^2).
    """
    rate, share = FALSE_POSITIVES / (1 - LIST_DELTA), max(found - LIST_DELTA, LIST_DELTA)
    return max(math.sqrt(-math.log(rate)) - math.sqrt(-math.log(share)), 0) ** 2


def epsilon_for(rho: float) -> float:
    """Give the epsilon that goes with `DELTA`, rounded up."""
    whole = combinators.make_zCDP_to_approxDP(_gaussian(1 / math.sqrt(2 * rho)))
    return math.ceil(1000 * float(whole.map(1.0).epsilon(DELTA - LIST_DELTA))) / 1000


def _gaussian(scale: float) -> Any:
    return measurements.make_gaussian(domains.vector_domain(_INTEGERS), metrics.l2_distance(T="f64"), scale)


@dataclass(frozen=True)
class Noisy:
    """Some sums, by term and cell, and the standard deviation of the noise on each."""

    sums: Floats
    noise: float


class Curator:
    """Answers questions about some records until the budget `rho` is spent.

    `people` numbers each record's person. Whatever a caller passes for a record must follow from that
    person's records and from earlier answers alone.
    """

    def __init__(self, rho: float, people: Ints) -> None:
        self.rho, self.spent, self.failure = rho, 0.0, 0.0
        _, self._firsts, whose, records = np.unique(people, True, True, True)
        self._parts = (1 / records[whose]).astype(np.float32)  # of a person, for each record

    def sums(self, cells: Ints, size: int, share: float, terms: Array | None = None) -> Noisy:
        """Add up the records' (term, record) `terms` by cell, or else count them, for a share of the budget.

        A record's terms are cut to a length of 1, and divided by its person's number of records.
        """
        terms = np.ones((1, len(cells)), np.float32) if terms is None else terms
        lengths = np.sqrt(np.einsum("tr,tr->r", terms, terms))
        whole = np.trunc(terms * (SENSITIVITY * _SHORT_OF * self._parts / np.maximum(lengths, 1)))
        whole[:, ~np.isfinite(lengths)] = 0
        exact = np.array([np.bincount(cells, one, size) for one in whole], np.int64)
        noise = self._noise(share)
        mechanism = _gaussian(SENSITIVITY * noise)
        noisy = self._released(mechanism, exact.ravel(), mechanism.map(float(SENSITIVITY)))
        return Noisy(np.reshape(noisy, exact.shape) / SENSITIVITY, noise)

    def common(self, values: pd.Series, share: float) -> list[Any]:
        """List the values that many people have in their first record, for a share of the budget."""
        codes, distinct = pd.factorize(values.iloc[self._firsts])
        # Not counting the first holder keeps a value of one person from the list for certain.
        counts = np.bincount(codes[codes >= 0]) - 1
        exact = {code: count for code, count in enumerate(counts.tolist()) if count}
        noise = self._noise(share)
        mechanism = measurements.make_gaussian_threshold(
            domains.map_domain(_INTEGERS, _INTEGERS),
            metrics.l02inf_distance(metrics.absolute_distance(T="i64")),
            noise,
            2 + math.ceil(-noise * ndtri(share * LIST_DELTA)),
        )
        listed = self._released(mechanism, exact, *mechanism.map((1, 1, 1)))
        return sorted(distinct[list(listed)].tolist(), key=lambda one: (type(one).__name__, one))

    def _noise(self, share: float) -> float:
        return 1 / math.sqrt(2 * self.rho * share * _SHORT_OF)

    def _released(self, mechanism: Any, exact: Any, rho: float, failure: float = 0) -> Any:
        """Pay for an answer, and add its noise."""
        self.spent, self.failure = self.spent + rho, self.failure + failure
        if self.spent > self.rho or self.failure > LIST_DELTA:
            raise RuntimeError("The privacy budget is spent.")
        return mechanism(exact)
