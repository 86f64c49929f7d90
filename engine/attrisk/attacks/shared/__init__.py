"""What an attack declares, what it is given, and what it gives back.

The other files of this package hold what several attacks use: how answers fit a label, cross-fitting,
encodings and learners.
"""

import functools
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal, Protocol

import numpy as np

from attrisk.arrays import Floats, Ints
from attrisk.attacks.shared.error_model import ErrorModel
from attrisk.attacks.shared.label_fit import ClassFit, LabelFit, NumericFit, at_label
from attrisk.formats.summary import ReportedRole
from attrisk.queries.tallies import ClassTallies, NumericTallies, Tallies

TOLERANCE = 1e-12  # relative: sums over a grid differ by this much with the order of adding


class Capability(Enum):
    """Something that an attacker has beyond each person's known attributes and label."""

    LABELS = "the model's predictions"
    SCORES = "a classifier's probabilities"
    PRIOR = "how common each sensitive value is"
    CONFUSION = "the model's confusion matrix, or a regressor's error"
    EXAMPLES = "other people's true sensitive values"
    OBSERVED = "the model's answer on the person's real record"


class Role(Enum):
    """What an attack's result counts as."""

    EXPOSURE = auto()
    """It rests on the model's answers and on nobody's true value. Exposure is the best of these attacks."""
    BASELINE = auto()
    """It never asks the model, and is shown for comparison."""
    WITHOUT_MODEL = auto()
    """It learns from other people's true values, and never asks the model. Only one attack has this role."""
    WITH_MODEL = auto()
    """It learns from true values and the model's answers, which shows the added leakage. Only one has it."""
    OWN_ANSWER = auto()
    """It sees the answer on the person's real record. It counts as exposure if the policy says so."""

    @property
    def reported(self) -> ReportedRole:
        """The role as `summary.json` names it."""
        names: dict[Role, ReportedRole] = {
            Role.EXPOSURE: "exposure",
            Role.WITH_MODEL: "informed",
            Role.OWN_ANSWER: "observed",
        }
        return names.get(self, "baseline")


class Reuse(Enum):
    """What an attack keeps from full knowledge when some columns are unknown."""

    NOTHING = auto()
    """It is fitted again, on the model's answers averaged over the unknown columns."""
    FITTED_MODEL = auto()
    """Its attack model stays, and guesses without the unknown columns. That takes no query."""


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


def _usual_fit_seconds(shape: Shape) -> float:
    return 1e-6 * shape.records * (shape.columns + shape.values)


@dataclass(frozen=True, kw_only=True)
class Attack:
    """An attack's declaration. All that the rest of attrisk knows about an attack is here."""

    name: str
    description: str
    """One sentence for the report: how the attacker guesses."""
    role: Role
    fit: Callable[[KnownRecords, AuxiliaryKnowledge], AttackModel]
    needs: Set[Capability] = frozenset()
    """The attack cannot run without these."""
    uses: Set[Capability] = frozenset()
    """The attack is given these too, where the model has them."""
    learns: bool = False
    """Whether `fit` looks at the records. If not, it is given none."""
    fit_seconds: Callable[[Shape], float] = _usual_fit_seconds
    """If it learns, about how long one fit takes on one core, for `attrisk plan`."""
    reuse: Reuse = Reuse.NOTHING
    builds_attack_set: bool = False
    """Whether it trains on the Case 1 records. Its attack model is then an `AttackSetModel`."""
    joins_sweep: bool = False
    """Whether `sweep: true` queries the model for it, with more and more columns hidden."""

    def __post_init__(self) -> None:
        if self.role is Role.EXPOSURE and {Capability.EXAMPLES, Capability.OBSERVED} & {*self.capabilities}:
            raise ValueError(f"{self.name}: an attack that is given true values cannot count as exposure.")

    @property
    def capabilities(self) -> tuple[Capability, ...]:
        """All that the attack needs or uses."""
        return tuple(capability for capability in Capability if capability in self.needs | self.uses)

    def obstacle(self, *, has_scores: bool, is_input: bool) -> str | None:
        """Say why the attack cannot run on a model and a sensitive column; None when it can."""
        if self.needs & {Capability.LABELS, Capability.SCORES} and not is_input:
            return "the sensitive column is not an input of the model"
        if Capability.SCORES in self.needs and not has_scores:
            return "the model gives only labels"
        return None


@dataclass(frozen=True)
class Constant:
    """An attack model that favours the same values for everybody."""

    by_value: Floats

    def decision_function(self, records: KnownRecords) -> Floats:
        return np.repeat(self.by_value[:, None], len(records), axis=1).T


def cases(records: KnownRecords) -> tuple[Ints, Ints]:
    """Sort records into the paper's cases: one value (1), several (2) or none (3) predict the true label.

    Returns each record's case, and its one value in Case 1 or else -1.

    Candidates that stand for the same value count once.
    """
    fits = records.by_value(records.fit.right) > 0
    count = np.zeros(len(records), np.int16)
    last = np.zeros(len(records), np.int16)
    for value, fit in enumerate(fits.T):
        count += fit
        np.maximum(last, fit * np.int16(value), out=last)
    case = np.array([3, 1, 2], np.int8).take(count, mode="clip")
    return case, (last + 1) * (count == 1) - 1


@dataclass(frozen=True)
class AttackSetInfo:
    """What the ensemble learnt from, and what it found useful."""

    size: int
    importances: Mapping[str, float]
    """Each known column's share, largest first."""
    label_importance: float = 0.0
    degenerate: str | None = None
    """Why no ensemble could be trained."""

    @property
    def least_important_first(self) -> tuple[str, ...]:
        """The known columns, in the order in which the sweep hides them."""
        return tuple(reversed(list(self.importances)))


class AttackSetModel(AttackModel, Protocol):
    """An attack model that was trained on the Case 1 records."""

    @property
    def attack_set(self) -> AttackSetInfo:
        """What it learnt from."""


def above_usual(probabilities: Floats, usual: Floats) -> Floats:
    """Compute decisions that favour the value whose probability is furthest above its usual share.

    That maximises the covariance in MCC, where the likeliest value would seldom be a rare one. 1 is added
    because ties are judged by a relative tolerance, which fails near 0. A value that never occurs is never
    favoured.
    """
    return (1 + probabilities - usual) * (usual > 0)
