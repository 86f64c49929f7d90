"""imputation (Jayaraman and Evans, 2022): the attacker has other people's true values, and no model."""

from attrisk.attacks.attack import Attack, Background, Grant, Guesser, Victims
from attrisk.attacks.supervised import learn


def prepare(victims: Victims, background: Background) -> Guesser:
    return learn(victims, background, evidence=None)


IMPUTATION = Attack(
    "imputation",
    "Never asks the model: learns the value from other people's attributes, labels and true values.",
    frozenset({Grant.EXAMPLES}),
    prepare,
    learns=True,
)
