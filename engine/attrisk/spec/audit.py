"""A whole audit spec, and what it sets out to infer: sensitive columns and membership."""

from typing import Annotated, Any, Literal, Self, TypeAlias, get_args

from pydantic import BeforeValidator, Field, FiniteFloat, PrivateAttr, field_validator, model_validator

from attrisk.core import limits
from attrisk.core.errors import InputError
from attrisk.spec.harden import HardenSpec
from attrisk.spec.model import ModelSpec
from attrisk.spec.policy import Limits, MembershipLimit, PolicySpec
from attrisk.spec.sections import (
    DataSpec,
    FunctionOrName,
    ProxySpec,
    QuerySpec,
    Section,
    Text,
    Texts,
    as_list,
)

Release: TypeAlias = Literal["file", "service"]

_OneOrMore = BeforeValidator(as_list)
_Names = Annotated[tuple[Text, ...], _OneOrMore]
_Listed = Annotated[tuple[Text, ...], Field(min_length=1)]
_BinCount = Annotated[int, Field(ge=2, le=limits.SECRET_VALUES)]
_BinEdges = Annotated[tuple[FiniteFloat, ...], Field(min_length=1)]


class SensitiveSpec(Section):
    """A sensitive column. A plain string stands for its name."""

    column: Text
    """The column, or a name for the group given by `one_hot`."""
    positive: Text | None = None
    """Of two values, the one that precision and recall refer to. The default is the rarer."""
    bins: _BinCount | _BinEdges | Literal["each"] | None = None
    """For numbers: how many equally filled bins, or where each bin but the first starts, or `each`."""
    merge: dict[Text, _Listed] | None = None
    """Values that count as one, under a new name. Values that are not listed stay as they are."""
    one_hot: _Listed | Literal[True] | None = None
    """The columns that encode it, one for each value. `true` takes those named `<column>_<value>`."""
    linked: Texts = ()
    """Inputs that follow from it, such as BMI from weight. They are unknown, and move with each candidate."""
    recompute: FunctionOrName | None = None
    """`module:function`. It takes a DataFrame that holds a candidate, and gives it back with the linked
    columns worked out again."""
    policy: Limits | None = None
    """This column's own limits. Each replaces the policy's limit of the same name."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str | int) else given

    @model_validator(mode="after")
    def _one_way_to_group(self) -> Self:
        if self.bins is not None and (self.merge or self.one_hot):
            raise ValueError("`bins` cannot go with `merge` or `one_hot`. Keep one of them")
        return self


class MembershipSpec(Section):
    """How to test whether somebody can tell who was in the training data."""

    references: Annotated[int, Field(ge=0, le=256)] = 16
    """How many reference models to fit at first, rounded up to a block of 4. With 0 no model is cleared."""
    sample: Annotated[int, Field(ge=1_000)] | None = None
    """About how many records are scored; by default 200,000. References are fitted on all."""

    @field_validator("references", mode="before")
    @classmethod
    def _is_a_count(cls, given: Any) -> Any:
        if isinstance(given, bool):
            raise ValueError("give a number, such as 16")
        return given


def _switched(given: Any) -> Any:
    """Read `true` as the default settings, and `false` as none."""
    if isinstance(given, bool):
        return {} if given else None
    if not isinstance(given, dict | MembershipSpec | None):
        raise ValueError("write true, false, or settings such as {references: 32}")
    return given


_Membership = Annotated[MembershipSpec | None, BeforeValidator(_switched)]


class AuditSpec(Section):
    """What to audit, against which attackers, and what may ship."""

    name: Text = "audit"
    """Names the audit in reports and scan histories. The default is the spec file's name."""
    data: DataSpec
    models: Annotated[dict[Text, ModelSpec], Field(min_length=1)]
    """The models to audit, by name."""
    release: Release = "file"
    """`file`: whoever gets a model can read it. `service`: it is only queried, as endpoints are."""
    trust_pickle: bool = False
    """Load pickle and joblib files, which can run any code."""
    imports: _Names = ()
    """Your own modules that a model needs, looked for beside the spec first."""
    sensitive: Annotated[tuple[SensitiveSpec, ...], _OneOrMore] = ()
    """The columns that the attacker tries to infer."""
    private: _Names = ()
    """Columns known to be private. The audit looks for others that stand in for them."""
    proxies: ProxySpec = Field(default_factory=ProxySpec)
    membership: _Membership = None
    """Test whether somebody can tell who was in the training data. `policy.max_membership` turns it on."""
    attacks: Annotated[_Names, Field(min_length=1)] | None = None
    """The attacks to run. The default is all that apply."""
    subgroups: _Names = ()
    """Columns to break the results down by, alone and in pairs."""
    unknown: Annotated[tuple[Annotated[_Names, Field(min_length=1)], ...], _OneOrMore] = ()
    """Scenarios, each a list of columns that the attacker does not know. Full knowledge always runs."""
    sweep: bool = False
    """Also query the model with 1, 2, ... columns hidden, least important first."""
    ensemble: Literal["forest", "xgboost"] = "forest"
    """The learner that is trained on the attack set."""
    policy: PolicySpec = Field(default_factory=PolicySpec)
    harden: HardenSpec = Field(default_factory=HardenSpec)
    queries: QuerySpec = Field(default_factory=QuerySpec)
    sample: Annotated[int, Field(ge=1_000)] = 200_000
    """The most records that an attack learns from."""
    shard_rows: Annotated[int, Field(ge=1, le=1 << 20)] = 65_536
    """Records in one work unit. It changes no guess."""
    seed: int = 0

    _origin: str = PrivateAttr("the audit")
    _folder: str | None = PrivateAttr(None)

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, given: Any) -> Any:
        """Give its default to a key with nothing under it, as when its lines are commented out."""
        if not isinstance(given, dict):
            return given
        return {key: one for key, one in given.items() if one is not None or key not in cls.model_fields}

    @model_validator(mode="before")
    @classmethod
    def _tests_what_it_limits(cls, given: Any) -> Any:
        """Turn `membership` on for a policy that limits it."""
        policy = given.get("policy") if isinstance(given, dict) else None
        stated = policy if isinstance(policy, dict) else getattr(policy, "membership_limits", {})
        if not (limited := [name for name in get_args(MembershipLimit) if name in stated]):
            return given
        if given.get("membership") is False:
            raise ValueError(f"`policy.{limited[0]}` needs `membership`, which is false. Remove one of them")
        return given if given.get("membership") is not None else {**given, "membership": True}

    @model_validator(mode="after")
    def _has_something_to_infer(self) -> Self:
        columns = [entry.column for entry in self.sensitive]
        if not columns and not self.private:
            if not self.membership:
                raise ValueError("no column to infer. Add `sensitive: [column]`, or `membership: true`")
            if limited := self.policy.limits:
                raise ValueError(
                    f"`policy.{min(limited)}` limits sensitive columns. Add `sensitive: [column]`"
                )
        if twice := [column for column in columns if columns.count(column) > 1]:
            raise ValueError(f"{twice[0]!r} is listed twice under `sensitive`. Keep one entry")
        return self

    @property
    def folder(self) -> str | None:
        """Where the spec file lies, if there is one."""
        return self._folder

    def what_decides(self, **excluded: Any) -> dict[str, Any]:
        """Dump all that can change an audit's result, but for some more keys."""
        idle: dict[str, Any] = {"harden": True, "models": {"__all__": {"resources"}}}
        return self.model_dump(mode="json", exclude={**idle, **excluded})

    @property
    def compares_splits(self) -> bool:
        """Whether a test or a limit sets the people whom a model saw against those whom it did not."""
        limits = [self.policy, *(entry.policy for entry in self.sensitive)]
        return bool(self.membership) or any(one and one.max_memorisation is not None for one in limits)

    @property
    def is_gated(self) -> bool:
        """Whether any limit is set."""
        own = (entry.policy.limits for entry in self.sensitive if entry.policy)
        return bool(self.policy.limits or self.policy.membership_limits or any(own))

    def placed(self, origin: str, folder: str | None) -> Self:
        """Make a copy that knows where it came from."""
        copy = self.model_copy()
        copy._origin, copy._folder = origin, folder
        return copy

    def hardened_with(self, **settings: Any) -> Self:
        """Copy the spec with some keys under `harden` changed."""
        return self.model_copy(update={"harden": self.harden.model_copy(update=settings)})

    def error(self, key: str, message: str) -> InputError:
        """Make an error that points at one key of this spec."""
        return InputError(f"{self._origin}, {key}: {message}")
