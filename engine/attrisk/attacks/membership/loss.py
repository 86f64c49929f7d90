"""The loss attack (Yeom et al., 2018)."""

from attrisk.arrays import Floats
from attrisk.attacks.membership.shared import MembershipAttack, MembershipKnowledge, log_odds


def score(known: MembershipKnowledge) -> Floats:
    return log_odds(known.confidence)


LOSS = MembershipAttack(
    name="loss", description="Picks the people whose true label the model is surest of.", score=score
)
