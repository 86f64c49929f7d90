"""What an attacker knows of some records, and what a learner makes of that."""

import functools
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from attrisk.core.arrays import Floats, Ints
from attrisk.learners.label_fit import ClassFit, LabelFit, NumericFit, at_label
from attrisk.models.error_model import ErrorModel
from attrisk.queries.tallies import ClassTallies, NumericTallies, Tallies

TOLERANCE = 1e-12  # relative: sums over a grid differ by this much with the order of adding


@dataclass(frozen=True)
class Attribute:
    """One known column: codes in 0..levels - 1 (-1 when missing), or numbers (NaN when missing)."""

    name: str
    levels: int | None
    """How many codes there are; None for numbers."""
    values: Ints | Floats


@dataclass(frozen=True)
class KnownRecords:
    """What an attacker knows about some records. Their true sensitive values have no place here."""

    attributes: tuple[Attribute, ...]
    """The columns known in this scenario; there may be none."""
    labels: Ints
    """Each record's true label, as a code below `n_classes`. For a regressor, the fifth that it lies in."""
    n_classes: int
    value_of: Ints
    """The value that each candidate stands for; several candidates may share one."""
    tallies: Tallies | None = None
    """Given with LABELS (shares alone) or SCORES. None when the model does not take the sensitive column."""
    observed: Tallies | None = None
    """Given with OBSERVED: the answer on the real record, as that of one candidate."""
    people: Ints | None = None
    """A number for each record's person, where some have several records."""
    inferred: Ints | None = None
    """Given to `fit` if the attack trains on the attack set: each record's value there, or else -1."""
    amounts: Floats | None = None
    """For a regressor, each record's exact label."""
    errors: ErrorModel | None = None
    """Given with a regressor's answers, which tell nothing without it."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def n_values(self) -> int:
        return int(self.value_of.max()) + 1

    @property
    def label_attribute(self) -> Attribute:
        """The label as exactly as the attacker knows it, for learners."""
        return (
            Attribute("", self.n_classes, self.labels)
            if self.amounts is None
            else Attribute("", None, self.amounts)
        )

    @functools.cached_property
    def fit(self) -> LabelFit:
        """How well each candidate's answers fit the true label."""
        return self._fit_of(self.tallies)

    @functools.cached_property
    def real_fit(self) -> LabelFit:
        """The same for the answer on the real record."""
        return self._fit_of(self.observed)

    def _fit_of(self, tallies: Tallies | None) -> LabelFit:
        if isinstance(tallies, ClassTallies):
            return ClassFit(tallies, self.labels)
        assert isinstance(tallies, NumericTallies), "the attack was run without the model's answers"
        assert self.amounts is not None
        assert self.errors is not None
        return NumericFit(tallies, self.amounts, self.errors)

    def at_label(self, by_label: Floats) -> Floats:
        """Read (record, candidate, label) at each record's true label, giving (record, candidate)."""
        return at_label(by_label, self.labels)

    def by_value(self, by_candidate: Floats, join: np.ufunc = np.maximum) -> Floats:
        """Reduce (record, candidate) to (record, value), by default to each value's best candidate."""
        if np.array_equal(self.value_of, np.arange(self.n_values)):
            return by_candidate
        joined = np.zeros((len(by_candidate), self.n_values), order="F")
        for value in np.unique(self.value_of):
            joined[:, value] = functools.reduce(join, by_candidate.T[self.value_of == value])
        return joined

    def take(self, which: Ints) -> "KnownRecords":
        if np.array_equal(which, np.arange(len(self))):
            return self
        return replace(
            self,
            attributes=tuple(replace(known, values=known.values.take(which)) for known in self.attributes),
            labels=self.labels[which],
            tallies=None if self.tallies is None else self.tallies.take(which),
            observed=None if self.observed is None else self.observed.take(which),
            people=None if self.people is None else self.people[which],
            inferred=None if self.inferred is None else self.inferred[which],
            amounts=None if self.amounts is None else self.amounts[which],
        )


@dataclass(frozen=True)
class AuxiliaryKnowledge:
    """What an attacker has besides the records. A field is None unless the attack declares its capability."""

    seed: int
    ensemble: Literal["forest", "xgboost"] = "forest"
    """The learner for the attack set."""
    candidate_prior: Floats | None = None
    """With PRIOR: each candidate's share of the training split."""
    confusion: Floats | None = None
    """With CONFUSION: P(the model says y' | y) on the training split, as [y, y']. A regressor has none."""
    examples: Ints | None = None
    """With EXAMPLES: the true values of the records to learn from, which are never the ones guessed."""


class AttackModel(Protocol):
    """A fitted attack. It can be pickled, and treats each record alike whatever else is in the batch."""

    def decision_function(self, records: KnownRecords) -> Floats:
        """Say how strongly each (record, value) is favoured. The highest is the guess."""


@dataclass(frozen=True)
class Shape:
    """The size of what an attack model is fitted on."""

    records: int
    columns: int
    values: int
    answers: int
    """Candidates times classes."""


def above_usual(probabilities: Floats, usual: Floats) -> Floats:
    """Compute decisions that favour the value whose probability is furthest above its usual share.

    That maximises the covariance in MCC, where the likeliest value would seldom be a rare one. 1 is added
    because ties are judged by a relative tolerance, which fails near 0. A value that never occurs is never
    favoured.
    """
    return (1 + probabilities - usual) * (usual > 0)


class AboveUsual:
    """A base for the attack models whose decisions are those of `above_usual`."""

    usual: Floats


@dataclass(frozen=True)
class Constant:
    """An attack model that favours the same values for everybody."""

    by_value: Floats

    def decision_function(self, records: KnownRecords) -> Floats:
        return np.repeat(self.by_value[:, None], len(records), axis=1).T
