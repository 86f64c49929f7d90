"""The membership attacks. Each scores how surely a record was in a model's training data."""

from attrisk.analyses.membership.attacks.learned import LEARNED
from attrisk.analyses.membership.attacks.likelihood_ratios import LIRA, RMIA, SECOND_QUERY
from attrisk.analyses.membership.attacks.without_references import BLIND, LOSS, QUANTILE

MEMBERSHIP_ATTACKS = {one.name: one for one in (LOSS, QUANTILE, RMIA, LIRA, SECOND_QUERY, LEARNED, BLIND)}
