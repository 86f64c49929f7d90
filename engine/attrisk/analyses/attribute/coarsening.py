"""The coarser answers that a model could give instead, for the what-ifs."""

import math
from collections.abc import Callable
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


@dataclass(frozen=True)
class Coarsening:
    """A change to what a model returns."""

    text: str
    """Ends a sentence that starts "Return"."""
    apply: Callable[[KnownRecords], KnownRecords]
    """Changes the answers about some training records, under full knowledge."""
    keeps_predictions: bool
    """Whether only the scores change, as with a classifier."""
    has_scores: bool = True

    def affects(self, attack: Attack) -> bool:
        """Tell whether it can change an attack's guesses."""
        reads_scores = not {Capability.SCORES, Capability.OBSERVED}.isdisjoint(attack.capabilities)
        return reads_scores or not self.keeps_predictions


def coarsenings(task: Task) -> list[Coarsening]:
    """List what a model with this task could return instead, from the finest to the coarsest."""
    if isinstance(task, Regression):
        steps = (_round_step(share * task.quartile_range) for share in _STEPS)
        return [*map(_rounded_numbers, steps), _bands(task)]
    return [rounded_scores(2), rounded_scores(1), rounded_scores(None)]


def rounded_scores(decimals: int | None) -> Coarsening:
    """Round a classifier's probabilities, or with None leave them out."""

    def apply(records: KnownRecords) -> KnownRecords:
        tallies, observed = (
            one and (one.without_probabilities() if decimals is None else one.rounded(decimals))
            for one in (records.tallies, records.observed)
        )
        return replace(records, tallies=tallies, observed=observed)

    if decimals is None:
        return Coarsening("labels only", apply, keeps_predictions=True, has_scores=False)
    places = "1 decimal" if decimals == 1 else f"{decimals} decimals"
    return Coarsening(f"scores rounded to {places}", apply, keeps_predictions=True)


def _rounded_numbers(step: float) -> Coarsening:
    """Round a regressor's answers to multiples of a step."""
    text = f"answers rounded to the nearest {step:,.{max(0, -math.floor(math.log10(step)))}f}"
    return _other_numbers(text, lambda answers: np.round(answers / step) * step)


def _bands(task: Regression) -> Coarsening:
    """Have a regressor say only which group of labels its answer lies in. Its median stands for a group."""
    middles, edges = task.middles, task.groups.edges
    assert edges is not None
    # Where the label has few values, each starts its group, so an answer goes to the nearest instead.
    cuts = np.where(edges == middles[1:], (middles[:-1] + edges) / 2, edges)
    text = f"answers in {len(task.names)} bands"
    return _other_numbers(text, lambda answers: middles[cuts.searchsorted(answers, "right")])


def _other_numbers(text: str, numbers: Callable[[Floats], Floats]) -> Coarsening:
    """Replace a regressor's numbers. That changes its errors too, and which records are in Case 1."""

    def apply(records: KnownRecords) -> KnownRecords:
        tallies, observed = (
            one and NumericTallies(numbers(one.scores[..., 0])) for one in (records.tallies, records.observed)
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

    return Coarsening(text, apply, keeps_predictions=False)


def _round_step(most: float) -> float:
    """Find the largest step of 1, 2 or 5 times a power of ten that is no more than `most`."""
    power = math.floor(math.log10(most))
    return max(step for digit in (0.5, 1, 2, 5) if (step := float(f"{digit}e{power}")) <= most)
