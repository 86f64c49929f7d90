"""The coarser answers that a model could give instead, for the what-ifs."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from attrisk.analyses.attribute.attacks.declaration import Attack, Capability, cases
from attrisk.core.arrays import Floats
from attrisk.learners.known import KnownRecords
from attrisk.models.error_model import ErrorModel
from attrisk.models.regression import Regression
from attrisk.models.task import Task
from attrisk.queries.tallies import NumericTallies

_STEPS = (0.1, 0.5)  # of the distance between the label's quartiles


class Coarsening(ABC):
    """A change to what a model returns. Its text ends a sentence that starts "Return"."""

    @property
    def has_scores(self) -> bool:
        return True

    @abstractmethod
    def affects(self, attack: Attack) -> bool:
        """Tell whether it can change an attack's guesses."""

    @abstractmethod
    def __call__(self, records: KnownRecords) -> KnownRecords:
        """Change the answers about some training records, under full knowledge."""


@dataclass(frozen=True)
class RoundedScores(Coarsening):
    """A classifier's probabilities are rounded, or with None left out."""

    decimals: int | None

    def __str__(self) -> str:
        places = "1 decimal" if self.decimals == 1 else f"{self.decimals} decimals"
        return f"scores rounded to {places}" if self.has_scores else "labels only"

    @property
    def has_scores(self) -> bool:
        return self.decimals is not None

    def affects(self, attack: Attack) -> bool:
        return not {Capability.SCORES, Capability.OBSERVED}.isdisjoint(attack.capabilities)

    def __call__(self, records: KnownRecords) -> KnownRecords:
        tallies, observed = (
            one and (one.without_probabilities() if self.decimals is None else one.rounded(self.decimals))
            for one in (records.tallies, records.observed)
        )
        return replace(records, tallies=tallies, observed=observed)


class _CoarserNumbers(Coarsening):
    """A regressor's numbers are replaced. That changes its errors too, and which records are in Case 1."""

    @abstractmethod
    def numbers(self, answers: Floats) -> Floats:
        """Give what it would answer in place of these."""

    def affects(self, attack: Attack) -> bool:
        return True

    def __call__(self, records: KnownRecords) -> KnownRecords:
        tallies, observed = (
            one and NumericTallies(self.numbers(one.scores[..., 0]))
            for one in (records.tallies, records.observed)
        )
        assert observed is not None
        assert records.amounts is not None
        errors = (
            ErrorModel.of(observed.scores.ravel(), records.amounts, records.labels, records.n_classes)
            if len(records)
            else records.errors
        )
        changed = replace(records, tallies=tallies, observed=observed, errors=errors)
        return replace(changed, inferred=cases(changed)[1]) if tallies else changed


@dataclass(frozen=True)
class RoundedNumbers(_CoarserNumbers):
    """A regressor's answers are rounded to multiples of a step."""

    step: float

    def __str__(self) -> str:
        return f"answers rounded to the nearest {self.step:,.{max(0, -math.floor(math.log10(self.step)))}f}"

    def numbers(self, answers: Floats) -> Floats:
        return np.round(answers / self.step) * self.step


@dataclass(frozen=True)
class Bands(_CoarserNumbers):
    """A regressor says only which group of labels its answer lies in. The group's median stands for it."""

    task: Regression

    def __str__(self) -> str:
        return f"answers in {len(self.task.names)} bands"

    def numbers(self, answers: Floats) -> Floats:
        middles, edges = self.task.middles, self.task.groups.edges
        assert edges is not None
        # Where the label has few values, each starts its group, so an answer goes to the nearest instead.
        edges = np.where(edges == middles[1:], (middles[:-1] + edges) / 2, edges)
        return np.asarray(middles[edges.searchsorted(answers, "right")])


def coarsenings(task: Task) -> list[Coarsening]:
    """List what a model with this task could return instead, from the finest to the coarsest."""
    if isinstance(task, Regression):
        return [*(RoundedNumbers(_round_step(share * task.quartile_range)) for share in _STEPS), Bands(task)]
    return [RoundedScores(2), RoundedScores(1), RoundedScores(None)]


def _round_step(most: float) -> float:
    """Find the largest step of 1, 2 or 5 times a power of ten that is no more than `most`."""
    power = math.floor(math.log10(most))
    return max(step for digit in (0.5, 1, 2, 5) if (step := float(f"{digit}e{power}")) <= most)
