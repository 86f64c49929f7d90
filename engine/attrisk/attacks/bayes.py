"""The last step of both posterior attacks: from log-odds for each candidate to strengths for each value."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks import across
from attrisk.attacks.attack import Victims
from attrisk.attacks.guesses import above_usual

Logits = Callable[[Victims], Floats]
"""The log of prior times likelihood, as (record, candidate)."""


@dataclass(frozen=True)
class Bayes:
    logits: Logits
    usual: Floats
    """Each value's mean posterior."""

    def strengths(self, victims: Victims) -> Floats:
        return above_usual(_posterior(self.logits, victims), self.usual)


def bayes(logits: Logits, victims: Victims) -> Bayes:
    return Bayes(logits, _posterior(logits, victims).mean(axis=0))


def _posterior(logits: Logits, victims: Victims) -> Floats:
    return victims.by_value(across.softmax(logits(victims)), np.add)
