"""Find the known columns that give a secret away, and the fewest of a model's inputs that stand in for it.

A model that takes BMI and height reads weight, whatever is put in the weight column.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from attrisk.analyses.attribute.outcomes import confusion, count_cells
from attrisk.analyses.proxies.column_screening import fine_codes
from attrisk.core import limits, seeds
from attrisk.core.arrays import Bools, Floats, Ints, normalised
from attrisk.core.metrics import mcc, mcc_of_each_value, mcc_of_margins, proportion
from attrisk.core.threads import one_thread
from attrisk.data.people import PersonKey
from attrisk.data.sampling import Sample
from attrisk.data.secret import Secret
from attrisk.data.table import Table
from attrisk.learners.known import AttackModel, AuxiliaryKnowledge, KnownRecords, above_usual
from attrisk.learners.supervised import fit_supervised

_SAMPLE = 20_000
GIVES_AWAY = 0.8
"""The MCC from which some columns count as giving the secret away."""
LEAST_CHI_SQUARE = 20  # n x MCC squared; chance passes it once in 100,000 columns
_FEWEST_RIGHT = 5
MOST_LINKED = 8
_MOST_TRIED = 3  # columns whose removal is measured in one step
_LEAST_DROP = 0.02  # in MCC, when a column that matters is shuffled
_MOST_LEVELS = 12  # of a column that is looked up
_MOST_PAIRED = 40  # columns
_IMPLIED = 0.97  # the lower bound of the share of a level's people who hold one value
_LEAST_RECALL = 0.1  # the share of that value's holders who are in the level
_COMMONEST_IMPLIED = 0.6  # a value that most people hold is no news


@dataclass(frozen=True)
class GiveawayColumn:
    """How well a look-up on one known column tells whether a person holds a sensitive value."""

    column: str
    sensitive: str
    value: str | None
    """The value that is given away; None when they all are."""
    mcc: float
    accuracy: float

    @property
    def warning(self) -> str:
        what = repr(self.sensitive) if self.value is None else f"who has {self.value!r} in {self.sensitive!r}"
        return (
            f"The known column {self.column!r} gives away {what} by itself ({self.accuracy:.1%} right, MCC "
            f"{self.mcc:.2f}), so a high score need not come from the model. If an attacker would not know "
            "it, list it under the sensitive column's `linked`."
        )


def find_giveaways(
    table: Table, secret: Secret, known: Sequence[str], seed: int = 0, person: PersonKey | None = None
) -> tuple[GiveawayColumn, ...]:
    """Find the known columns that all but determine the secret or one of its values, the strongest first.

    Each half of a sample's people is guessed by a look-up built from the other half, so a column that merely
    tells people apart, such as an identifier, scores nothing.
    """
    sample = Sample.of(table, ["train"], _SAMPLE, seed)
    records = sample.records([*secret.columns, *(person.names if person else ())])
    truth = secret.truth(records)
    has_value = truth >= 0
    if not has_value.any():
        return ()
    people = person(records) if person else records.rows
    truth, half = truth[has_value], seeds.uniform(seed, "giveaways", people[has_value]) < 0.5
    found = []
    for name, values in sample.columns([name for name in known if name not in secret.columns]):
        codes = fine_codes(table.columns[name], values[has_value])
        found.append(_judge(name, secret, truth, _look_up(codes, truth, half, len(secret.values))))
    return tuple(sorted(filter(None, found), key=lambda giveaway: -giveaway.mcc))


def _look_up(codes: Ints, truth: Ints, half: Bools, values: int) -> Ints:
    """Guess the commonest value among the other half's records that have the same code."""
    codes = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    cells = (int(codes.max()) + 1) * 2 * values
    counts = np.bincount((codes * 2 + half) * values + truth, minlength=cells).reshape(-1, values)
    prior = np.bincount(truth, minlength=values) / (len(truth) + 1)  # under 1, so it only breaks ties
    return np.asarray((counts + prior).argmax(axis=1)[codes * 2 + ~half])


def _judge(name: str, secret: Secret, truth: Ints, guess: Ints) -> GiveawayColumn | None:
    n, values = len(truth), len(secret.values)
    holders, guessed, right = (
        np.bincount(part, minlength=values).astype(float) for part in (truth, guess, truth[truth == guess])
    )
    overall = float(np.nan_to_num(mcc_of_margins(right.sum(), holders, guessed)))
    enough = n * overall**2 >= LEAST_CHI_SQUARE and right.sum() - right.max() >= _FEWEST_RIGHT
    if overall >= GIVES_AWAY and enough:
        return GiveawayColumn(name, secret.name, None, overall, float(right.sum() / n))
    large = np.minimum(holders, n - holders) >= limits.SMALLEST_GROUP
    agreed = n - holders - guessed + 2 * right  # on whether a record holds the value
    by_value = np.nan_to_num(mcc_of_each_value(right, holders, guessed)) * large
    best = int(by_value.argmax())
    if by_value[best] < GIVES_AWAY:
        return None
    return GiveawayColumn(
        name, secret.name, secret.values[best], float(by_value[best]), float(agreed[best] / n)
    )


@dataclass(frozen=True)
class StandIns:
    """What the search found."""

    sets: tuple[tuple[str, ...], ...] = ()
    """Each is enough: without its columns, the other inputs no longer give the secret away."""
    unvaried: tuple[str, ...] = ()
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
        if min(len(self.learning), len(self.testing)) == 0:
            return StandIns((tuple(certain),) if certain else ())
        certain = list(dict.fromkeys([*certain, *self._implying()]))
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

    def _implying(self) -> Iterator[str]:
        """Name the columns in which one level all but proves a value, as a drug does a diagnosis."""
        values = self.learning.n_values
        holders = np.bincount(self.learnt_truth, minlength=values)
        for name, (levels, codes) in _few_valued(self.learning).items():
            table = count_cells(codes * values + self.learnt_truth, None, len(levels), values)
            is_sure = proportion(table, table.sum(axis=1, keepdims=True)).low >= _IMPLIED
            is_news = (table >= _LEAST_RECALL * holders) & (holders <= _COMMONEST_IMPLIED * holders.sum())
            if (is_sure & is_news).any():
                yield name

    def _without(self, removed: Sequence[str]) -> tuple[AttackModel, float]:
        auxiliary = AuxiliaryKnowledge(0, examples=self.learnt_truth)
        learning, testing = _dropping(self.learning, removed), _dropping(self.testing, removed)
        with one_thread():
            models = [
                fit_supervised(learning, auxiliary),
                *_best_pair(learning, self.learnt_truth),
            ]
        return max(((model, self._strength(model, testing)) for model in models), key=lambda pair: pair[1])

    def _strength(self, model: AttackModel, records: KnownRecords) -> float:
        """Measure how well a model tells the values, as an MCC."""
        decisions = model.decision_function(records)
        # Decisions favour rare values. With the shares added back, they rank as the probabilities do.
        shares = np.bincount(self.learnt_truth, minlength=records.n_values) / len(self.learnt_truth)
        return strength_of(
            confusion(self.tested_truth, (decisions + shares).argmax(axis=1), records.n_values)
        )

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


def strength_of(table: Floats) -> float:
    """Measure how well (value, guess) counts tell all the values, or any one from the others, as an MCC."""
    holders, n = table.sum(axis=1), table.sum()
    by_value = mcc_of_each_value(table.diagonal(), holders, table.sum(axis=0))
    is_large = np.minimum(holders, n - holders) >= limits.SMALLEST_GROUP / 2
    best = float(np.nan_to_num([mcc(table), *by_value[is_large]]).max())
    return best if n * best**2 >= LEAST_CHI_SQUARE else 0


def _dropping(records: KnownRecords, names: Sequence[str]) -> KnownRecords:
    return replace(records, attributes=tuple(one for one in records.attributes if one.name not in names))


def _few_valued(records: KnownRecords) -> dict[str, tuple[pd.Index, Ints]]:
    """Find the columns with few values, each with those values and every record's place among them."""
    found = {}
    for attribute in records.attributes:
        codes, levels = pd.factorize(attribute.values, use_na_sentinel=False)
        if 1 < len(levels) <= _MOST_LEVELS:
            found[attribute.name] = pd.Index(levels), codes
    return found


@dataclass(frozen=True)
class _PairLookUp:
    """Guesses from two columns together. Greedy trees miss a pair of which neither tells anything alone."""

    levels: Mapping[str, pd.Index]
    decisions: Floats
    """Of (first level, second level, value). The last levels are for values that it never saw."""

    def decision_function(self, records: KnownRecords) -> Floats:
        cells = {one.name: one.values for one in records.attributes}
        return np.asarray(
            self.decisions[tuple(own.get_indexer(cells[name]) for name, own in self.levels.items())]
        )


def _best_pair(records: KnownRecords, truth: Ints) -> Iterator[_PairLookUp]:
    """Fit the look-up on the pair of columns that tells most, if there is a pair."""
    columns, values, size = _few_valued(records), records.n_values, _MOST_LEVELS + 1

    def counts(pair: tuple[str, str]) -> Floats:
        cells = (columns[pair[0]][1] * size + columns[pair[1]][1]) * values + truth
        return count_cells(cells, None, size, size, values)

    pairs = combinations(list(columns)[:_MOST_PAIRED], 2)
    if best := max(pairs, key=lambda pair: counts(pair).max(axis=2).sum(), default=None):
        shares = np.bincount(truth, minlength=values) / len(truth)
        yield _PairLookUp(
            {name: columns[name][0] for name in best}, above_usual(normalised(counts(best) + shares), shares)
        )
