"""Cut the known columns into levels on a sample: to search for slices, and to compare the two splits."""

import numpy as np

from attrisk.arrays import Array, Floats
from attrisk.data.column import Column
from attrisk.data.levels import levels_of
from attrisk.data.sampling import Sample
from attrisk.pipeline.finding_plan import FindingPlan, ScenarioPlan
from attrisk.pipeline.load import Inputs
from attrisk.pipeline.record_view import AuditedRecords, RecordView
from attrisk.scoring.finding_inputs import CodedColumn, Cut
from attrisk.scoring.memorisation import holdout_weights

_MOST_CODES = 50
_LEVELS_FROM = 10_000  # records whose quantiles cut a column


def coded_columns(
    inputs: Inputs, planned: FindingPlan, scenario: ScenarioPlan
) -> tuple[dict[str, CodedColumn], list[Cut]]:
    """Cut the known and subgroup columns into levels, on each split's evaluation sample."""
    table, secret = inputs.table, planned.secret
    given = dict.fromkeys([*scenario.known, *inputs.subgroups])
    names = [name for name in given if name not in (inputs.label, *secret.own_columns)]
    view = RecordView.of(table, planned.target, secret, names, planned.subject.people)
    samples = [
        view(Sample.of(table, [split], planned.evaluation_size, inputs.spec.seed).records(view.names))
        for split in table.sizes
    ]
    weights = _like_with_like(*samples) if len(samples) > 1 and not scenario.queries.unknown else None
    coded, cuts = {}, []
    for place, name in enumerate(names):
        column, cells = table.columns[name], [sample.known.attributes[place].values for sample in samples]
        some = cells[0][:: len(cells[0]) // _LEVELS_FROM + 1]
        # Whole numbers may be amounts or codes, so they are cut both ways.
        ways = [
            levels_of(column, some, few=few)
            for few in ((0, _MOST_CODES) if column.kind == "integer" else (0,))
        ]
        own = [
            Cut(name, levels.names, tuple(levels.codes(part).astype(np.int16) for part in cells))
            for levels in {levels.names: levels for levels in ways}.values()
        ]
        by_split = None if weights is None else _counts_by_split(column, cells, weights)
        coded[name] = CodedColumn(own[0].levels, own[0].codes[0], by_split)
        cuts += own
    return coded, cuts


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
