"""The `policy:` section: limits, a column's own limits, and accepted risks."""

import re
from datetime import date
from typing import Annotated, Any, Literal, Self, TypeAlias, get_args

from pydantic import BeforeValidator, Field, field_validator, model_validator

from attrisk.spec.sections import Section, Text, Words, as_list

ColumnLimit: TypeAlias = Literal[
    "max_exposure", "max_memorisation", "max_subgroup_exposure", "max_value_advantage"
]
MembershipLimit: TypeAlias = Literal["max_membership", "max_group_membership"]
LimitName: TypeAlias = Literal[ColumnLimit, MembershipLimit, "max_stored_records"]
"""The last is no key. Every policy sets it to 0 for a file."""

_TIMES_IN_A_GROUP = 4


def _as_number(value: Any) -> Any:
    """Read a number that a template has put in quotes."""
    is_quoted = isinstance(value, str) and re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)([eE]-?\d+)?\s*", value)
    return float(value) if is_quoted else value


def _written_as_a_date(value: Any) -> Any:
    """Refuse a number, which would be taken for seconds since 1970, and a date whose order is unclear."""
    if isinstance(value, date) or (isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value)):
        return value
    raise ValueError("write it as year-month-day, such as 2027-06-30")


_Unquoted = BeforeValidator(_as_number)
_Limit = Annotated[float, Field(ge=0, le=1, strict=True), _Unquoted]


class Limits(Section):
    """Limits that a model must be shown to meet for a sensitive column."""

    max_exposure: _Limit | None = None
    """The most MCC that an attack may reach on the training split."""
    max_memorisation: _Limit | None = None
    """The most MCC that an attack may gain on the training split over people that the model never saw."""
    max_subgroup_exposure: _Limit | None = None
    """The most MCC that an attack may reach within a subgroup."""
    max_value_advantage: _Limit | None = None
    """The most that an attack's recall of one value may exceed its false-positive rate."""

    @field_validator(*get_args(LimitName), check_fields=False)
    @classmethod
    def _has_a_value(cls, limit: float | None) -> float:
        """Refuse a limit that a template left blank, which would switch the gate off."""
        if limit is None:
            raise ValueError("it has no value. Give a number, or remove the key")
        return limit

    @property
    def limits(self) -> dict[ColumnLimit, float]:
        """The limits on sensitive columns that are set."""
        return {name: limit for name in get_args(ColumnLimit) if (limit := getattr(self, name)) is not None}


class AcceptedRisk(Section):
    """A signed exception: one limit that need not be met, until a date."""

    sensitive: Text | None = None
    """The sensitive column, as the report names it. A limit on membership or on stored records takes none."""
    limit: LimitName
    reason: Words
    """Why the risk is acceptable. It is printed in the report."""
    by: Words
    """Who accepted it."""
    until: Annotated[date, BeforeValidator(_written_as_a_date)]
    """The last day on which it holds, in UTC."""
    model: Text | None = None
    """The model that it holds for. The default is every model of the audit."""

    @model_validator(mode="after")
    def _names_a_column_if_the_limit_does(self) -> Self:
        is_membership = self.limit not in get_args(ColumnLimit)
        if is_membership and self.sensitive is not None:
            raise ValueError(f"{self.limit} is about no column. Remove `sensitive`")
        if not is_membership and self.sensitive is None:
            raise ValueError("the key 'sensitive' is missing. Add it")
        return self

    def covers(self, model: str, sensitive: str | None, limit: LimitName) -> bool:
        """Tell whether it is about this limit on this finding, whatever the date."""
        return self.model in (None, model) and (self.sensitive, self.limit) == (sensitive, limit)

    def holds_on(self, day: date) -> bool:
        return day <= self.until


class PolicySpec(Limits):
    """What may ship. Without any limit, the audit reports and does not gate."""

    max_membership: _Limit | None = None
    """The largest share of the training split's people that an attack may find, at 1% false positives."""
    max_group_membership: _Limit | None = None
    """The same within any group. By default four times `max_membership`, and at most halfway from it to 1."""
    margin: Annotated[float, Field(gt=0, lt=0.5, strict=True), _Unquoted] = 0.05
    """The MCC above which a verdict calls something a leak."""
    count_observed: bool = False
    """Also count an attacker who sees a person's own score: for products that show those scores."""
    accepted: Annotated[tuple[AcceptedRisk, ...], BeforeValidator(as_list)] = ()
    """Risks that somebody has signed for. Each gives exit status 0 until it lapses."""

    @property
    def membership_limits(self) -> dict[LimitName, float]:
        """The limits on membership that are set, or follow from one that is."""
        overall, in_group = self.max_membership, self.max_group_membership
        if overall is None:
            return {} if in_group is None else {"max_group_membership": in_group}
        usual = round(min(_TIMES_IN_A_GROUP * overall, (1 + overall) / 2), 10)
        return {"max_membership": overall, "max_group_membership": usual if in_group is None else in_group}

    @property
    def exceptions(self) -> tuple[AcceptedRisk, ...]:
        """The accepted risks. One for `max_membership` covers the limit on groups that follows from it."""
        covering = (one for one in self.accepted if one.limit == "max_membership")
        implied = (one.model_copy(update={"limit": "max_group_membership"}) for one in covering)
        return (*self.accepted, *(implied if self.max_group_membership is None else ()))

    def with_limits(self, own: Limits | None) -> Self:
        """Make the policy for a column whose own limits replace those of the same name."""
        return self.model_copy(update={str(name): at for name, at in own.limits.items()} if own else {})
