"""fjrmia (Fredrikson, Jha and Ristenpart, 2015): the candidate with the largest C[y, label(x, s)] * p[s].

The attacker has the model's labels, its confusion matrix C and the prior p.
"""

from dataclasses import dataclass

from attrisk.arrays import Floats
from attrisk.attacks import across
from attrisk.attacks.attack import Attack, Background, Grant, Victims


@dataclass(frozen=True)
class Fjrmia:
    confusion: Floats
    candidate_prior: Floats

    def strengths(self, victims: Victims) -> Floats:
        """Under partial knowledge, each predicted label counts by its share of the answers."""
        fit = across.total(victims.answers.share * self.confusion.take(victims.labels, axis=0)[:, None, :])
        return across.normalised(victims.by_value(fit * self.candidate_prior))


def prepare(victims: Victims, background: Background) -> Fjrmia:
    assert background.confusion is not None
    assert background.candidate_prior is not None
    return Fjrmia(background.confusion, background.candidate_prior)


FJRMIA = Attack(
    "fjrmia",
    "Tries each value, and weighs how common it is by how well the predicted label fits the true one.",
    frozenset({Grant.LABELS, Grant.PRIOR, Grant.CONFUSION}),
    prepare,
)
