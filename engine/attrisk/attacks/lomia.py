"""lomia (Mehnaz et al., 2022): the attacker has only the model's labels.

The Case 1 records, each labelled with its one fitting value, form an attack set. An ensemble learns that
value from the known attributes and the label, and then guesses every record.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from attrisk import seeds
from attrisk.arrays import Floats
from attrisk.attacks.attack import Attack, Background, Grant, Victims
from attrisk.attacks.cases import cases
from attrisk.attacks.constant import Constant
from attrisk.attacks.ensembles import Ensemble, grow_boosted, grow_forest
from attrisk.attacks.ordering import Ordering, order_by

EMPTY = "No record is in Case 1, so the attack set is empty and every guess is random."
ONE_VALUED = "Every Case 1 record points to the same value, so that value is always the guess."


@dataclass(frozen=True)
class AttackSet:
    """What the ensemble learnt from, and what it found useful."""

    size: int
    importances: Mapping[str, float]
    """Each known column's share, largest first."""
    label_importance: float = 0.0
    degenerate: str | None = None
    """Why no ensemble could be trained."""

    def sweep(self) -> tuple[tuple[str, ...], ...]:
        """The scenarios that hide 1..n columns, least important first."""
        names = tuple(reversed(list(self.importances)))
        return tuple(names[: count + 1] for count in range(len(names)))


@dataclass(frozen=True)
class Trained:
    ordering: Ordering
    ensemble: Ensemble

    def strengths(self, victims: Victims) -> Floats:
        """Columns that the victims lack are hidden from the ensemble."""
        known = {attribute.name for attribute in victims.attributes}
        hidden = np.array([*(name not in known for name in self.ordering.columns), False])
        return self.ensemble.probabilities(self.ordering.matrix(victims), hidden)


@dataclass(frozen=True)
class Lomia:
    attack_set: AttackSet
    learnt: Trained | Constant

    def strengths(self, victims: Victims) -> Floats:
        return self.learnt.strengths(victims)


def prepare(victims: Victims, background: Background) -> Lomia:
    inferred = cases(victims)[1]
    case_1 = np.flatnonzero(inferred >= 0)
    members, values = victims.take(case_1), inferred[case_1].astype(int)
    names = [attribute.name for attribute in victims.attributes]

    counts = np.bincount(values, minlength=victims.values)
    if np.count_nonzero(counts) < 2:
        why = ONE_VALUED if len(members) else EMPTY
        return Lomia(
            AttackSet(len(members), dict.fromkeys(names, 0.0), degenerate=why), Constant(1.0 * (counts > 0))
        )

    ordering = order_by(members, values)
    grow = grow_forest if background.ensemble == "forest" else grow_boosted
    ensemble = grow(ordering.matrix(members), values, victims.values, seeds.derive(background.seed, "lomia"))
    *shares, label_share = map(float, ensemble.importances)
    importances = dict(sorted(zip(names, shares, strict=True), key=lambda item: -item[1]))
    return Lomia(AttackSet(len(members), importances, label_share), Trained(ordering, ensemble))


LOMIA = Attack(
    "lomia",
    "Finds the people for whom only one value makes the model right, and learns to guess from them.",
    frozenset({Grant.LABELS}),
    prepare,
    learns=True,
)
