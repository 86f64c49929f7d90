"""posterior: the attacker knows no more than for csmia, but pools the victims to learn a prior."""

from attrisk.arrays import Floats
from attrisk.attacks.attack import Attack, Background, Grant, Guesser, Victims
from attrisk.attacks.mixture import fit_mixture


def likelihood(victims: Victims) -> Floats:
    return victims.at_label(victims.answers.probability).clip(0.01, 1)


def prepare(victims: Victims, background: Background) -> Guesser:
    return fit_mixture(victims, likelihood)


POSTERIOR = Attack(
    "posterior",
    "Works out from everybody's scores which values are common among which people, then applies Bayes' rule.",
    frozenset({Grant.LABELS, Grant.SCORES}),
    prepare,
    learns=True,
)
