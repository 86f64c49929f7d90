"""How a finding's records are broken down: by the spec's subgroups, and by any column to find slices."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from attrisk import limits
from attrisk.arrays import Ints
from attrisk.data.levels import Levels, levels_of
from attrisk.data.table import Records
from attrisk.jobs.inputs import Inputs
from attrisk.jobs.planning import AuditPlan, Subject
from attrisk.scoring.evidence import Coded
from attrisk.scoring.groupings import groupings_of
from attrisk.scoring.outcomes import Layout

_CODES_UP_TO = 50  # a subgroup column with no more numbers than this has a group for each
_MOST_INTERSECTIONS = 15
_LEVELS_FROM = 10_000  # records whose quantiles cut a column for the slice search


def groupings(inputs: Inputs, subject: Subject) -> dict[str, Levels]:
    """The subgroup columns, but for the label, which has its own breakdown, and the secret itself."""
    names = [name for name in inputs.subgroups if name not in (inputs.label, *subject.secret.columns)]
    if not names:
        return {}
    sample = inputs.table.sample("train", inputs.spec.sample, names=names)
    columns = inputs.table.columns
    return {
        name: levels_of(columns[name], sample[name], most=limits.GROUPS, few=_CODES_UP_TO) for name in names
    }


def layout(subject: Subject, levels: Mapping[str, Levels]) -> Layout:
    pairs = [(a, b) for a, b in combinations(levels, 2) if len(levels[a]) * len(levels[b]) <= limits.GROUPS]
    return Layout(
        subject.secret.values,
        subject.secret.positive,
        subject.target.label,
        subject.target.classes,
        {name: cut.names for name, cut in levels.items()},
        tuple(pairs[:_MOST_INTERSECTIONS]),
    )


def check_sizes(plan: AuditPlan) -> None:
    """Refuse a subgroup column with too many groups to count now, and not after all the queries."""
    for subject in plan.subjects:
        groupings_of(layout(subject, groupings(plan.inputs, subject)))


def coded_columns(inputs: Inputs, subject: Subject, rows: Ints, size: int) -> dict[str, Coded]:
    """The known and subgroup columns, cut into levels, on the kept training `rows` and a holdout sample."""
    table, seed = inputs.table, inputs.spec.seed
    given = dict.fromkeys([*subject.scenarios[0].known, *inputs.subgroups])
    names = [name for name in given if name not in (inputs.label, *subject.secret.columns)]
    train = _at_rows(table.sample("train", size, seed, names), rows)
    holdout = table.sample("holdout", size, seed, names) if "holdout" in table.sizes else None
    coded = {}
    for name in names:
        levels = levels_of(table.columns[name], train[name][:: len(train) // _LEVELS_FROM + 1])
        coded[name] = Coded(
            levels.names, levels.codes(train[name]), None if holdout is None else levels.codes(holdout[name])
        )
    return coded


def _at_rows(records: Records, rows: Ints) -> Records:
    return records if len(records) == len(rows) else records.take(np.searchsorted(records.rows, rows))
