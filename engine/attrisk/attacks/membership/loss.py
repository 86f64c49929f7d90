"""The loss attack (Yeom et al., 2018)."""

from attrisk.arrays import Floats
from attrisk.attacks.membership.shared import MembershipAttack, Suspects, log_odds


def score(suspects: Suspects) -> Floats:
    return log_odds(suspects.confidence)


LOSS = MembershipAttack(
    name="loss", description="Picks the people whose true label the model is surest of.", score=score
)
