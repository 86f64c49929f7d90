"""What an attribute attack declares: what its attacker knows, and what its result counts as."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

import numpy as np

from attrisk.core.arrays import Ints
from attrisk.formats.summary import ReportedRole
from attrisk.learners.known import AttackModel, AuxiliaryKnowledge, KnownRecords, Shape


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
    needs_pinning: bool = False
    """Whether it exists only for a model that pins its members. For others it is not even skipped."""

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
