"""Cut the known columns into levels on a sample: to search for slices, and to compare the two splits."""

import numpy as np

from attrisk.arrays import Array, Floats
from attrisk.data.column import Column
from attrisk.data.levels import levels_of
from attrisk.data.sampling import Sample
from attrisk.pipeline.load import Inputs
from attrisk.pipeline.plan import FindingPlan, ScenarioPlan
from attrisk.pipeline.record_view import AuditedRecords, RecordView
from attrisk.scoring.counts import Outcomes
from attrisk.scoring.finding_inputs import CodedColumn
from attrisk.scoring.memorisation import holdout_weights

_LEVELS_FROM = 10_000  # records whose quantiles cut a column


def coded_columns(
    inputs: Inputs, planned: FindingPlan, scenario: ScenarioPlan, sample: Outcomes | None
) -> dict[str, CodedColumn]:
    """Cut the known and subgroup columns into levels, on the evaluation sample and on one of the holdout."""
    assert sample is not None, "the scenario has a sample"
    table, secret = inputs.table, planned.secret
    given = dict.fromkeys([*scenario.known, *inputs.subgroups])
    names = [name for name in given if name not in (inputs.label, *secret.own_columns)]
    view = RecordView.of(table, planned.target, secret, names, planned.subject.people)
    train, *holdout = (
        view(Sample.of(table, [split], planned.evaluation_size, inputs.spec.seed).records(view.names))
        for split in table.sizes
    )
    weights = _like_with_like(train, holdout[0]) if holdout and not scenario.queries.unknown else None
    coded = {}
    for place, name in enumerate(names):
        column, cells = (
            table.columns[name],
            [part.known.attributes[place].values for part in (train, *holdout)],
        )
        levels = levels_of(column, cells[0][:: len(cells[0]) // _LEVELS_FROM + 1])
        by_split = None if weights is None else _counts_by_split(column, cells, weights)
        coded[name] = CodedColumn(levels.names, levels.codes(cells[0]), by_split)
    return coded


def _like_with_like(train: AuditedRecords, holdout: AuditedRecords) -> list[Floats]:
    """Weigh both splits to one mix of labels and values. Each one's weights add up to its effective size."""
    size = train.known.n_classes * train.known.n_values
    strata = [part.known.labels * part.known.n_values + part.truth for part in (train, holdout)]
    inside, outside = (
        np.ones(len(part.rows)) if part.weights is None else part.weights for part in (train, holdout)
    )
    factors = holdout_weights(np.bincount(strata[0], inside, size), np.bincount(strata[1], outside, size))
    own = factors[strata[1]]
    return [inside * (factors[strata[0]] > 0), outside * own * (outside @ own) / (outside @ own**2 or 1)]


def _counts_by_split(column: Column, cells: list[Array], weights: list[Floats]) -> Floats:
    """Count each split's people by level. One split's commonest values would look rarer in the other."""
    pooled = np.concatenate(cells)
    levels = levels_of(column, pooled if column.is_coded else pooled[:: len(pooled) // _LEVELS_FROM + 1])
    return np.array(
        [
            np.bincount(levels.codes(own), weight, len(levels))
            for own, weight in zip(cells, weights, strict=True)
        ]
    )
