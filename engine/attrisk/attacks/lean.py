"""A nudge to the prior: a value that favours a class is commoner among people who are likely in that class.

That holds in most real tables. The labels show it only faintly, and not at all through a poorly calibrated
model, so it is assumed, in proportion to how strongly and how consistently the model uses the secret.
"""

from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks import across

STRENGTH = 0.2


@dataclass(frozen=True)
class Lean:
    pull: Floats
    """Of (candidate, class)."""
    centre: Floats
    """Each class's mean log-probability."""
    consistency: float
    """1 when the secret moves everybody's log-odds alike, as in a linear model; 0 when the moves cancel."""

    def logits(self, scores: Floats) -> Floats:
        """From (record, candidate, class) probabilities to (record, candidate)."""
        return across.total((_outlook(np.log(scores)) - self.centre)[:, None, :] * self.pull)


def fit_lean(scores: Floats, likelihood: Floats) -> Lean:
    logs = np.log(scores)
    outlook = _outlook(logs)
    effects = logs - outlook[:, None, :]
    effects -= across.mean(effects)[..., None]
    doubt = across.mean(across.total(scores * (1 - scores)))  # a record whose class is certain says little
    pull = np.tensordot(doubt, effects, 1)
    size = doubt @ across.total(across.total(effects**2))
    centre = outlook.mean(axis=0)
    spread = np.sqrt(np.mean(((outlook - centre) @ pull.T) ** 2))
    if spread <= 1e-9 * doubt.sum() or size <= 0:
        return Lean(np.zeros_like(pull), centre, 0.0)

    consistency = np.sqrt(np.sum(pull**2) / (doubt.sum() * size))
    evidence = np.log(likelihood)
    use = np.sqrt(across.mean((evidence - across.mean(evidence)[:, None]) ** 2)).mean()
    return Lean(pull * (STRENGTH * use * consistency / spread), centre, float(consistency))


def _outlook(logs: Floats) -> Floats:
    """What the model expects of each (record, class), whatever the secret."""
    return across.mean(logs.swapaxes(1, 2))
