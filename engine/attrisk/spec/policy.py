"""The `policy:` section: what counts as a leak, and how much of one may ship."""

from typing import Annotated, Literal, TypeAlias, get_args

from pydantic import Field

from attrisk.spec.base import Section

LimitName: TypeAlias = Literal[
    "max_exposure", "max_memorisation", "max_subgroup_exposure", "max_value_advantage"
]
_Limit = Annotated[float, Field(ge=0, le=1, strict=True)]


class PolicySpec(Section):
    """Limits that a model must be shown to meet. Without any, the audit reports and does not gate."""

    max_exposure: _Limit | None = None
    """The most MCC that an attack may reach on the training split."""
    max_memorisation: _Limit | None = None
    """The most MCC that an attack may gain on the training split over the holdout, or over imputation."""
    max_subgroup_exposure: _Limit | None = None
    """The most MCC that an attack may reach within a subgroup."""
    max_value_advantage: _Limit | None = None
    """The most that an attack's recall of one value may exceed its false-positive rate."""
    margin: Annotated[float, Field(gt=0, lt=0.5, strict=True)] = 0.05
    """The MCC above which a verdict calls something a leak."""
    count_observed: bool = False
    """Count the `observed` attack as exposure: for products that show people's scores."""

    @property
    def limits(self) -> dict[LimitName, float]:
        """The limits that are set."""
        return {name: limit for name in get_args(LimitName) if (limit := getattr(self, name)) is not None}
