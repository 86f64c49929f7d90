"""The membership attacks. Each scores how surely a record was in a model's training data."""

from attrisk.attacks.membership.blind import BLIND
from attrisk.attacks.membership.learned import LEARNED
from attrisk.attacks.membership.loss import LOSS
from attrisk.attacks.membership.quantile import QUANTILE
from attrisk.attacks.membership.rmia import RMIA

MEMBERSHIP_ATTACKS = {attack.name: attack for attack in (LOSS, QUANTILE, RMIA, LEARNED, BLIND)}
