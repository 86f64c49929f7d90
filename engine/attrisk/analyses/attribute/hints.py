"""Find the inputs that only hint at a secret which the model lacks, and what is typical of each value.

A model that has memorised somebody's hint gives away the secret as well as that hint does.
"""

from collections.abc import Sequence

import numpy as np

from attrisk.analyses.attribute.outcomes import confusion, count_cells
from attrisk.analyses.attribute.stand_ins import strength_of
from attrisk.analyses.attribute.subjects import Subject
from attrisk.core import seeds
from attrisk.core.arrays import Bools, Floats, Ints, normalised
from attrisk.data.levels import levels_of
from attrisk.data.sampling import Sample, labelled_records, shuffled_sample
from attrisk.data.secret import Secret
from attrisk.data.secret_building import with_linked
from attrisk.data.table import Table
from attrisk.feed.rivals import Probe, Rival

HINTS_FROM = 0.25  # MCC
_LEAST_GAIN = 0.05  # in MCC, for a further input to join
_MOST_HINTS, _MOST_TRIED = 3, 8
_SAMPLE = 20_000
_CANDIDATES = 8  # for each value


def through_hints(subject: Subject, table: Table) -> Secret | None:
    """Make a secret whose candidates set its strongest hints to what is typical of each value, if it has any.

    The seed is fixed, so that a new one reuses the logs.
    """
    secret, target, people = subject.secret, subject.target, subject.people
    sample, values = Sample.of(table, ["train"], _SAMPLE), len(secret.values)
    records = sample.records([*secret.columns, *(people.key.names if people else ())])
    has_value = secret.truth(records) >= 0
    if not has_value.any():
        return None
    records = records.take(has_value)
    truth = secret.truth(records)
    half = seeds.uniform(0, "hints", people.key(records) if people else records.rows) < 0.5

    def strength(codes: Ints) -> float:
        """Guess each half of the people by the other half's lifts."""
        guess = np.where(
            half, *(_lifts(codes, truth, values, part).argmax(axis=1)[codes] for part in (~half, half))
        )
        return strength_of(confusion(truth, guess, values))

    stand_ins = {name for names in subject.stand_ins.sets for name in names}
    inputs = [name for name in subject.known if name in target.inputs and name not in stand_ins]
    found = {}
    for name, cells in sample.columns(inputs):
        codes = levels_of(table.columns[name], cells[has_value], bins=20, most=1_000).codes(cells[has_value])
        if (own := strength(codes)) >= HINTS_FROM:
            found[name] = own, codes.astype(np.intp)

    hints, joint, best = list[str](), np.zeros(len(truth), np.intp), 0.0
    for name in _heeded(subject, table, sorted(found, key=lambda name: -found[name][0])[:_MOST_TRIED]):
        crossed = np.unique(joint * len(truth) + found[name][1], return_inverse=True)[1]
        if len(hints) < _MOST_HINTS and (together := strength(crossed)) >= best + _LEAST_GAIN:
            hints, joint, best = [*hints, name], crossed, together
    if not hints:
        return None
    is_typical = _lifts(joint, truth, values, np.ones(len(truth), bool))[joint, truth] >= 1
    typical = sample.records([*hints, *secret.columns]).take(has_value).take(is_typical)
    return with_linked(secret, hints, table, typical, _CANDIDATES)


def _lifts(codes: Ints, truth: Ints, values: int, among: Bools) -> Floats:
    """Measure how many times its usual share each value has in each level, as (level, value)."""
    counts = count_cells(codes[among] * values + truth[among], None, int(codes.max()) + 1, values)
    usual = normalised(counts.sum(axis=0) + 1)
    return normalised(counts + usual) / usual


def _heeded(subject: Subject, table: Table, names: Sequence[str]) -> Sequence[str]:
    """Leave out the inputs that the model takes and ignores, unless asking would use up its cap."""
    target = subject.target
    if not names or target.model.spec.max_queries is not None:
        return names
    pool = labelled_records(table, target.inputs, target.label)
    model = Probe(target, pool)
    some = shuffled_sample(pool, model.size)
    found = model.compare(
        [Rival(columns={name: np.roll(some[name], 1)}) for name in names], some, retries=False
    )
    return [name for name, one in zip(names, found, strict=True) if not one.is_ignored]
