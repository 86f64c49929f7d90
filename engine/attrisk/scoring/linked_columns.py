"""Search for the fewest of a model's inputs that stand in for the secret, so that the attacks can move them.

A model that takes BMI and height reads weight, whatever is put in the weight column.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from attrisk import limits, seeds
from attrisk.arrays import Ints
from attrisk.attacks.shared import AttackModel, AuxiliaryKnowledge, KnownRecords
from attrisk.attacks.shared.boosting import fit_supervised
from attrisk.scoring.counts import confusion
from attrisk.scoring.metrics import mcc, mcc_of_margins

GIVES_AWAY = 0.8
"""The MCC from which some columns count as giving the secret away."""
MOST_LINKED = 8
_MOST_TRIED = 3  # columns whose removal is measured in one step
_LEAST_DROP = 0.02  # in MCC, when a column that matters is shuffled
_LEAST_CHI_SQUARE = 20  # n x MCC squared


@dataclass(frozen=True)
class StandIns:
    """What the search found."""

    sets: tuple[tuple[str, ...], ...] = ()
    """Each is enough: without its columns, the other inputs no longer give the secret away."""
    unresolved: tuple[str, ...] = ()
    """If no small set is enough, the columns that matter most."""


@dataclass(frozen=True)
class StandInSearch:
    """Learns the secret from some people's inputs, and tests that on other people's. It uses no label."""

    learning: KnownRecords
    learnt_truth: Ints
    testing: KnownRecords
    tested_truth: Ints

    def find(self, certain: Sequence[str] = ()) -> StandIns:
        """Remove inputs greedily until the rest no longer tell. Each `certain` one tells by itself."""
        removed = list(certain)
        model, strength = self._without(removed)
        first_choices: list[str] = []
        while strength >= GIVES_AWAY:
            suspects = self._important(model, strength, removed)[:_MOST_TRIED]
            if not suspects or len(removed) >= len(certain) + MOST_LINKED:
                named = removed or suspects or [one.name for one in self.learning.attributes[:_MOST_TRIED]]
                return StandIns((tuple(certain),) if certain else (), tuple(named))
            trials = {name: self._without([*removed, name]) for name in suspects}
            enough = sorted(
                (name for name in trials if trials[name][1] < GIVES_AWAY), key=lambda n: trials[n][1]
            )
            first_choices = enough if not removed else []
            # Where other columns make up for any one, the scores differ by chance, so go by importance.
            removed.append(enough[0] if enough else suspects[0])
            model, strength = trials[removed[-1]]
        if len(first_choices) > 1:  # either of BMI and height is enough, and the model may read only one
            return StandIns(tuple((name,) for name in first_choices))
        for name in removed[len(certain) : -1]:
            if self._without(rest := [other for other in removed if other != name])[1] < GIVES_AWAY:
                removed = rest
        return StandIns((tuple(removed),) if removed else ())

    def _without(self, removed: Sequence[str]) -> tuple[AttackModel, float]:
        auxiliary = AuxiliaryKnowledge(0, examples=self.learnt_truth)
        with threadpool_limits(1):
            model = fit_supervised(_dropping(self.learning, removed), auxiliary, evidence=None)
        return model, self._strength(model, _dropping(self.testing, removed))

    def _strength(self, model: AttackModel, records: KnownRecords) -> float:
        """Measure how well a model tells all the values, or any one from the others, as an MCC."""
        decisions, n = model.decision_function(records), len(records)
        # Decisions favour rare values. With the shares added back, they rank as the probabilities do.
        shares = np.bincount(self.learnt_truth, minlength=records.n_values) / len(self.learnt_truth)
        table = confusion(self.tested_truth, (decisions + shares).argmax(axis=1), records.n_values)
        holders, guessed = table.sum(axis=1), table.sum(axis=0)
        margins = (np.column_stack([counts, n - counts]) for counts in (holders, guessed))
        by_value = mcc_of_margins(n - holders - guessed + 2 * table.diagonal(), *margins)
        is_large = np.minimum(holders, n - holders) >= limits.SMALLEST_GROUP / 2
        best = float(np.nan_to_num([mcc(table), *by_value[is_large]]).max())
        return best if n * best**2 >= _LEAST_CHI_SQUARE else 0

    def _important(self, model: AttackModel, strength: float, removed: Sequence[str]) -> list[str]:
        """Rank the columns that a model relies on. Halves are shuffled first, so wide tables cost little."""
        records = _dropping(self.testing, removed)
        order = seeds.shuffled(np.arange(len(records)), len(records), 0, "stand-ins")
        drops: dict[str, float] = {}
        waiting = [[one.name for one in records.attributes]]
        while waiting and len(drops) < 4 * MOST_LINKED:
            names = waiting.pop()
            shuffled = tuple(
                replace(one, values=one.values[order]) if one.name in names else one
                for one in records.attributes
            )
            drop = strength - self._strength(model, replace(records, attributes=shuffled))
            if drop >= _LEAST_DROP and len(names) == 1:
                drops[names[0]] = drop
            elif drop >= _LEAST_DROP:
                waiting += [names[: len(names) // 2], names[len(names) // 2 :]]
        return sorted(drops, key=lambda name: -drops[name])


def _dropping(records: KnownRecords, names: Sequence[str]) -> KnownRecords:
    return replace(records, attributes=tuple(one for one in records.attributes if one.name not in names))
