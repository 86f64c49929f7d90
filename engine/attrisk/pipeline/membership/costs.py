"""Estimate how long a membership test takes on one core."""

import contextlib
import time

from attrisk import seeds
from attrisk.attacks.shared.screening import MOST_COLUMNS
from attrisk.data.sampling import Sample
from attrisk.data.table import Table
from attrisk.pipeline.membership.answers import trainer_error
from attrisk.pipeline.membership.plan import MembershipPlan
from attrisk.runtime.watchdog import doing
from attrisk.targets.diagnostics import ModelError

_QUERIES_IN_A_FIT = 30  # fitting a tree ensemble on a record takes about as long as so many queries
_TRIALS = (2_000, 8_000)  # records


def rough_seconds(planned: MembershipPlan) -> float:
    """Estimate the work that workers could share, without fitting anything."""
    each = 0 if planned.target.is_remote else planned.query_seconds
    return each * (1 + planned.references * (1 + _QUERIES_IN_A_FIT / 2)) + attack_seconds(planned)


def attack_seconds(planned: MembershipPlan) -> float:
    """Estimate the attacks and their scoring."""
    columns, learnt = min(len(planned.target.inputs), MOST_COLUMNS) + 8, min(planned.records, 45_000)
    return 2e-6 * learnt * columns + 2e-7 * planned.records * (columns + 2 * planned.references)


def reference_seconds(planned: MembershipPlan, table: Table) -> float:
    """Time one reference model by trial fits on two small samples, and extend the line through those.

    A recipe that fails on a sample is tried on as many records as a reference gets, before that counts.
    """
    refitter, choice, half = planned.refitter, planned.choice, planned.records // 2
    if refitter is None or choice is None or not planned.references:
        return 0

    def timed(size: int) -> float:
        records = Sample.of(table, ["train"], size).records(choice.names)
        records = records.take(choice.task.of_labels(records[choice.label]) >= 0)
        started = time.perf_counter()
        with doing(f"A trial fit of {planned.target.name!r}"):
            refitter.fit(records, seeds.derive(choice.seed, "trial"))
        return time.perf_counter() - started

    few, more = _TRIALS
    querying = 0 if planned.target.is_remote else planned.query_seconds
    if half > more:
        with contextlib.suppress(ModelError):
            first, second = timed(few), timed(more)
            # The first also pays for imports, so the slope is taken to be at least half of the average.
            return second + max((second - first) / (more - few), second / more / 2) * (half - more) + querying
    try:
        return timed(half) + querying
    except ModelError as error:
        if refitter.is_users_own:
            raise trainer_error(planned.target.name, error) from None
        raise
