"""The list of attribute attacks. Each has a file in this package, and `shared/` holds what several use.

`membership/` has the attacks on who was in the training data.
"""

import importlib
from collections.abc import Mapping

from attrisk.attacks.shared import Attack, Role
from attrisk.spec.policy import PolicySpec

# Each of these files defines `ATTACK`. Reports list the attacks in this order.
_FILES = (
    "naive",
    "random",
    "fjrmia",
    "csmia",
    "lomia",
    "posterior",
    "posterior_labels",
    "imputation",
    "informed",
    "observed",
)

ATTACKS: Mapping[str, Attack] = {
    attack.name: attack
    for attack in (importlib.import_module(f"{__name__}.{file}").ATTACK for file in _FILES)
}


def with_role(role: Role) -> tuple[str, ...]:
    """Name the attacks that declare a role."""
    return tuple(name for name, attack in ATTACKS.items() if attack.role is role)


EXPOSURE = with_role(Role.EXPOSURE)
(WITHOUT_MODEL,) = with_role(Role.WITHOUT_MODEL)
(WITH_MODEL,) = with_role(Role.WITH_MODEL)
(OWN_ANSWER,) = with_role(Role.OWN_ANSWER)


def counted_as_exposure(policy: PolicySpec) -> tuple[str, ...]:
    """Name the attacks whose best is the exposure under a policy."""
    return (*EXPOSURE, OWN_ANSWER) if policy.count_observed else EXPOSURE
