"""The list of attribute attacks. `declaration` has what one declares, and `fitting` fits any of them."""

from collections.abc import Iterable, Mapping

from attrisk.analyses.attribute.attacks.baselines import IMPUTATION, NAIVE, RANDOM
from attrisk.analyses.attribute.attacks.csmia import CSMIA
from attrisk.analyses.attribute.attacks.declaration import Attack, Role
from attrisk.analyses.attribute.attacks.fjrmia import FJRMIA
from attrisk.analyses.attribute.attacks.informed import INFORMED, OBSERVED
from attrisk.analyses.attribute.attacks.lomia import LOMIA
from attrisk.analyses.attribute.attacks.margin import MARGIN
from attrisk.analyses.attribute.attacks.posterior import POSTERIOR, POSTERIOR_LABELS
from attrisk.spec.policy import PolicySpec

_QUERYING = FJRMIA, CSMIA, LOMIA, POSTERIOR, POSTERIOR_LABELS, MARGIN
_LISTED = NAIVE, RANDOM, *_QUERYING, IMPUTATION, INFORMED, OBSERVED
ATTACKS: Mapping[str, Attack] = {attack.name: attack for attack in _LISTED}
"""Reports list the attacks in this order."""


def with_role(role: Role) -> tuple[str, ...]:
    """Name the attacks that declare a role."""
    return tuple(name for name, attack in ATTACKS.items() if attack.role is role)


EXPOSURE = with_role(Role.EXPOSURE)
(WITHOUT_MODEL,) = with_role(Role.WITHOUT_MODEL)
(WITH_MODEL,) = with_role(Role.WITH_MODEL)
(OWN_ANSWER,) = with_role(Role.OWN_ANSWER)


def applying(names: Iterable[str], *, is_pinned: bool) -> list[str]:
    """Keep the attacks that exist for a model that pins its members, or for one that does not."""
    return [name for name in names if is_pinned or not ATTACKS[name].needs_pinning]


def counted_as_exposure(policy: PolicySpec) -> tuple[str, ...]:
    """Name the attacks whose best is the exposure under a policy."""
    return (*EXPOSURE, OWN_ANSWER) if policy.count_observed else EXPOSURE
