"""Whether membership's verdicts and intervals keep their promises, over many generated populations.

A model that was trained on strangers has no members among the audited people. A model with a planted leak has
a known share of them found. The seeds are the populations' numbers, from 0.
"""

from collections.abc import Iterable

import numpy as np
from scipy.stats import binom
from threadpoolctl import threadpool_limits

from benchmarks.support import Figure, at_least, at_most
from tests.analyses.membership.populations import audit_of_a_known_leak, audit_of_strangers

POPULATIONS = 200
FAMILIES = {
    "strangers": {},
    "strangers, a shifted holdout": {"is_shifted": True},
    "strangers, up to 6 records a person": {"most_records": 6},
    "strangers, both": {"is_shifted": True, "most_records": 6},
}


def coverage(title: str, pairs: Iterable[tuple[object, float]]) -> Figure:
    """Count the intervals that hold the truth. Too few fail a one-sided binomial test of 95%."""
    held = [estimate.low <= truth <= estimate.high for estimate, truth in pairs]
    return Figure(title, sum(held), at_least(binom.ppf(0.05, len(held), 0.95)), f"of {len(held)}")


def measure(scale: float) -> Iterable[Figure]:
    seeds = range(max(int(POPULATIONS * scale), 2))
    with threadpool_limits(1):
        for title, family in FAMILIES.items():
            found = [audit_of_strangers(seed, **family).membership[0] for seed in seeds]
            verdicts, count = np.array([one.verdict for one in found]), f"of {len(seeds)}"
            yield Figure(
                f"{title}: identifiable",
                np.sum(verdicts == "identifiable"),
                at_most(0.05 * len(seeds)),
                count,
            )
            yield Figure(f"{title}: none-detected", np.sum(verdicts == "none-detected"), unit=count)
            if not family.get("is_shifted"):
                yield coverage(f"{title}: the interval holds 1%", ((one.tpr, 0.01) for one in found))
        for records in (1, 4):
            title = f"a known leak, {records} records a person"
            audits = [audit_of_a_known_leak(seed, records=records) for seed in seeds]
            known = [(result.membership[0], tpr, auc) for result, tpr, auc in audits]
            yield coverage(
                f"{title}: the interval holds the share", ((one.tpr, tpr) for one, tpr, _ in known)
            )
            yield coverage(
                f"{title}: loss's holds its AUC", ((one.attacks[0].auc, auc) for one, _, auc in known)
            )
