"""The list of attacks. Each has a file in this package, and `shared/` holds what several of them use."""

from collections.abc import Mapping

from attrisk.attacks.csmia import CSMIA
from attrisk.attacks.fjrmia import FJRMIA
from attrisk.attacks.imputation import IMPUTATION
from attrisk.attacks.informed import INFORMED
from attrisk.attacks.lomia import LOMIA
from attrisk.attacks.naive import NAIVE
from attrisk.attacks.observed import OBSERVED
from attrisk.attacks.posterior import POSTERIOR
from attrisk.attacks.posterior_labels import POSTERIOR_LABELS
from attrisk.attacks.random import RANDOM
from attrisk.attacks.shared.interface import Attack, Capability

ATTACKS: Mapping[str, Attack] = {
    attack.name: attack
    for attack in (
        NAIVE,
        RANDOM,
        FJRMIA,
        CSMIA,
        LOMIA,
        POSTERIOR,
        POSTERIOR_LABELS,
        IMPUTATION,
        INFORMED,
        OBSERVED,
    )
}

EXPOSURE = tuple(name for name, attack in ATTACKS.items() if Capability.LABELS in attack.needs)
"""The attacks that rest on the model's answers and on nobody's true value. Exposure is their best."""
