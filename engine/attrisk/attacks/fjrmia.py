"""fjrmia (Fredrikson, Jha and Ristenpart, 2015): the candidate with the largest C[y, label(x, s)] * p[s].

The attacker has the model's labels, its confusion matrix C and the prior p.
"""

from dataclasses import dataclass

from attrisk.arrays import Floats
from attrisk.attacks import across
from attrisk.attacks.attack import Attack, Background, Grant, Victims
from attrisk.attacks.confusion import weighed


@dataclass(frozen=True)
class Fjrmia:
    confusion: Floats
    candidate_prior: Floats

    def strengths(self, victims: Victims) -> Floats:
        return across.normalised(victims.by_value(weighed(victims, self.confusion) * self.candidate_prior))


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
