"""The membership attacks. Each scores how surely a record was in a model's training data."""

from attrisk.analyses.membership.attacks.learned import LEARNED
from attrisk.analyses.membership.attacks.rmia import RMIA
from attrisk.analyses.membership.attacks.without_references import BLIND, LOSS, QUANTILE

MEMBERSHIP_ATTACKS = {attack.name: attack for attack in (LOSS, QUANTILE, RMIA, LEARNED, BLIND)}
