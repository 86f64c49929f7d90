"""Whether decisions between reference models keep their promises, over many generated populations.

Each family has a harmless model, one that was trained on strangers, and one with a planted leak. The seeds
are the populations' numbers, from 0.
"""

from collections.abc import Iterable

from threadpoolctl import threadpool_limits

from benchmarks.support import Figure, at_least, at_most
from tests.analyses.membership.populations import FAMILIES, audit_in_family

POPULATIONS = 100


def measure(scale: float) -> Iterable[Figure]:
    seeds = range(max(int(POPULATIONS * scale), 2))
    of, few, nearly_all = f"of {len(seeds)}", at_most(0.05 * len(seeds)), at_least(0.95 * len(seeds))
    with threadpool_limits(1):
        for family in FAMILIES:
            for kind in ("harmless", "strangers"):
                results = [audit_in_family(family, kind, seed) for seed in seeds]
                alarms = sum(
                    one.exit_status == 3
                    or one.membership[0].verdict == "identifiable"
                    or one.findings[0].verdict == "memorised"
                    for one in results
                )
                yield Figure(f"{family}, {kind}: false alarms", alarms, few, of)
                yield Figure(
                    f"{family}, {kind}: cleared", sum(not one.exit_status for one in results), unit=of
                )
            breaches = [
                {one.limit for one in result.summary.policy.checks if one.outcome == "breached"}
                for result in (audit_in_family(family, "planted", seed) for seed in seeds)
            ]
            members = "max_group_membership" if family == "a rare class" else "max_membership"
            for limit in (members, "max_memorisation"):
                found = sum(limit in one for one in breaches)
                yield Figure(f"{family}, planted: {limit} is breached", found, nearly_all, of)
