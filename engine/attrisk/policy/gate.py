"""The gate: it holds an analysis's evidence against the limits. A limit is met only by evidence."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from attrisk.core.text import capitalised
from attrisk.formats.summary import Acceptance, AnyVerdict, Check, Doubt, Estimate, Outcome, Remedy, Strongest
from attrisk.policy.doubts import DOUBTS, as_reason, blocks
from attrisk.spec.policy import AcceptedRisk, LimitName, MembershipLimit

Leak: TypeAlias = Literal["memorised", "inferable", "identifiable"]

WORST_FIRST: tuple[Outcome, ...] = ("breached", "undecided", "accepted", "met")
UNRULED: dict[str, Any] = {"verdict": "not-assessed", "reasons": ()}
"""What an analysis puts in its document, until the ruling fills that in."""
_MOST_GROWTH = 100  # a figure that needs more lies too near its limit for records to decide it


class Limit(NamedTuple):
    """How a limit is spoken of. `{}` stands for the sensitive column."""

    limited: str
    breach: str
    title: str
    is_share: bool = False

    def shown(self, number: float) -> str:
        return f"{100 * number:g}%" if self.is_share else f"{number:g}"


LIMITS: dict[LimitName, Limit] = {
    "max_exposure": Limit(
        "what queries give away", "gives away {} more than the policy allows", "exposure of {}"
    ),
    "max_memorisation": Limit(
        "what it has memorised", "has memorised {} for people it was trained on", "worst memorisation of {}"
    ),
    "max_subgroup_exposure": Limit(
        "what queries give away in each group",
        "gives away {} for one group more than the policy allows",
        "exposure of {} in a group",
    ),
    "max_value_advantage": Limit(
        "what queries give away about each value",
        "gives away one value of {} more than the policy allows",
        "exposure of one value of {}",
    ),
    "max_membership": Limit(
        "the share of its members that an attack finds",
        "gives away who was in its training data more than the policy allows",
        "members found",
        is_share=True,
    ),
    "max_group_membership": Limit(
        "the share that it finds in any group",
        "gives away who of one group was in its training data more than the policy allows",
        "members found in a group",
        is_share=True,
    ),
    "max_stored_records": Limit(
        "the records in its file", "holds training records in its file", "records held"
    ),
}


@dataclass(frozen=True)
class Figure:
    """Something that was measured, and that shows a leak if it is high."""

    leak: Leak
    limit: LimitName | None
    """The limit that applies to it, if the policy sets that."""
    clause: str
    """Such as "exposure is 0.30 (0.28 to 0.32)". A whole sentence if nothing is `measured`."""
    measured: Estimate | None = None
    """None for a leak that has no size, and so breaches its limit whatever that is."""
    bar: float = 0
    """It shows its leak when it surely lies above this."""
    clear: float = math.inf
    """No leak is ruled out unless it surely lies within this."""
    says: str | None = None
    """The verdict's reason if it shows its leak; None where another figure tells the same."""
    explained: float = 0
    """How much of it may be owed to something other than the model."""
    must_be_bounded: bool = True
    """False for a group that the user did not name: it can breach the limit, but need not meet it."""
    is_two_sided: bool = False
    """Whether a figure far below 0 leaks too, as a guess that is reliably wrong does."""
    goes_by_estimate: bool = False
    """Whether it meets a limit by its estimate, as a group too small for a narrow interval must."""

    @property
    def sure(self) -> float:
        """The least that the model surely leaks."""
        return math.inf if self.measured is None else self.measured.low - self.explained

    @property
    def bound(self) -> float:
        """The most that it may leak."""
        if self.measured is None:
            return math.inf
        if self.goes_by_estimate:
            return self.measured.value
        return self.measured.abs_bound if self.is_two_sided else self.measured.high

    @property
    def floor(self) -> float:
        """The lowest lower bound of the attacks behind it, if that matters."""
        return self.measured.floor if self.is_two_sided and isinstance(self.measured, Strongest) else 0

    def growth_to_decide(self, within: float, above: float) -> float:
        """Estimate how many times the records would show it to lie `within` one number, or `above` another.

        Intervals narrow with the root of the records.
        """
        assert self.measured is not None
        value, lowest = self.measured.value, min(self.measured.value, 0) * self.is_two_sided

        def narrowing(reach: float, room: float) -> float:
            return reach / room if room > 0 else math.inf

        sides = (
            narrowing(self.measured.high - value, within - value),
            narrowing(lowest - self.floor, within + lowest),
        )
        is_wrong = (
            self.is_two_sided and isinstance(self.measured, Strongest) and self.measured.ceiling < -within
        )
        to_confirm = narrowing(value - self.measured.low, value - self.explained - above)
        if self.measured.low <= 0:  # it may be chance, and then only enough records to clear it will do
            to_confirm = max(to_confirm, narrowing(self.bound, within))
        growth = min(math.inf if is_wrong else max(sides), to_confirm) ** 2
        return growth if growth <= _MOST_GROWTH else math.inf


class Explanation(NamedTuple):
    """An analysis's own words for a verdict. What it leaves empty is worded as for any analysis."""

    meaning: str = ""
    lead: str = ""
    first: Sequence[str] = ()
    last: Sequence[str] = ()
    """With `first`, the reasons that go before and after those of the figures and doubts."""


@dataclass(frozen=True)
class Evidence:
    """What one analysis found about one model, and one sensitive column if it has one."""

    analysis: str
    model: str
    subject: str
    """What the model may give away, as a sentence names it."""
    figures: Sequence[Figure] = ()
    doubts: Sequence[Doubt] = ()
    limits: Mapping[LimitName, float] = field(default_factory=dict)
    """Those of the policy that it is held against."""
    sensitive: str | None = None
    records: int = 0
    """How many of the training split the figures rest on."""
    asks_model: bool = True
    """Whether it rests on the model's answers, so that the doubts about the feed bear on it."""
    explain: Callable[[AnyVerdict], Explanation] = lambda verdict: Explanation()
    mends: Callable[[AnyVerdict, Check | None, Sequence[Check]], Iterable[Remedy]] | None = None
    """Gives the changes to the model that would help: with one unmet check of several, or with a leak."""
    proven: float | None = None
    """The most members that any attack can find, by differential privacy."""


def check_limits(evidence: Evidence, accepted: Sequence[AcceptedRisk], today: date) -> list[Check]:
    """Hold the evidence against each of its limits. `today` decides which accepted risks have lapsed."""
    return [_with_acceptance(_check(evidence, name), accepted, today) for name in evidence.limits]


def worst_outcome(checks: Iterable[Check]) -> Outcome:
    """Pick the outcome that decides whether something may ship."""
    return min((check.outcome for check in checks), key=WORST_FIRST.index)


def unmet(checks: Iterable[Check]) -> list[Check]:
    """List the checks that keep a model from shipping."""
    return [check for check in checks if check.outcome in ("breached", "undecided")]


def is_breach(check: Check) -> bool:
    """Tell whether a limit is breached, whether or not somebody accepts that."""
    return (check.acceptance.instead_of if check.acceptance else check.outcome) == "breached"


def more_records(records: int, growth: float) -> int | None:
    """Count the records that grow a table by a factor, rounded up to two figures; None if none would do."""
    if math.isinf(growth) or not records:
        return None
    more = max(records * (growth - 1), 1)
    step = 10 ** max(1, math.floor(math.log10(more)) - 1)
    return int(math.ceil(more / step) * step)


def _check(evidence: Evidence, name: LimitName) -> Check:
    limit, shown = evidence.limits[name], LIMITS[name].shown(evidence.limits[name])
    figures = [one for one in evidence.figures if one.limit == name]
    measured = [one for one in figures if one.measured]
    surest = max(measured, key=lambda one: one.sure, default=None)
    widest = max((one for one in measured if one.must_be_bounded), key=lambda one: one.bound, default=None)

    def check(outcome: Outcome, figure: Figure | None, reason: str, **more: Any) -> Check:
        return Check(
            model=evidence.model,
            sensitive=evidence.sensitive,
            analysis=evidence.analysis,
            limit=name,
            at_most=limit,
            outcome=outcome,
            measured=figure.measured.bare() if figure and figure.measured else None,
            reason=capitalised(reason),
            **more,
        )

    if surest and surest.sure > limit:
        return check("breached", surest, f"{surest.clause}, above {shown}.")
    if sizeless := [one for one in figures if not one.measured]:
        return check("breached", None, sizeless[0].clause)
    is_proven = name in get_args(MembershipLimit) and evidence.proven is not None and evidence.proven <= limit
    doubts = [one for one in evidence.doubts if blocks(one, name)]
    if doubts := [one for one in doubts if DOUBTS[one.code].voids_proof or not is_proven]:
        codes = tuple(dict.fromkeys(one.code for one in doubts))
        return check("undecided", widest, as_reason(doubts[0]), doubts=codes)
    if is_proven:
        return check("met", widest, f"Differential privacy proves that no attack finds more than {shown}.")
    if widest is None or widest.measured is None:
        return check("undecided", None, "Nothing that it applies to could be measured.")
    if widest.bound <= limit:
        return check("met", widest, f"{widest.clause}, within {shown}.")

    beyond = (one for one in measured if one.must_be_bounded and one.bound > limit)
    more = more_records(evidence.records, max(one.growth_to_decide(limit, limit) for one in beyond))
    if widest.measured.low > limit:
        why = "of which a part may not be the model's doing"
    elif widest.measured.high > limit:
        why = f"which may lie on either side of {shown}"
    else:
        why = f"but some guess may be reliably wrong (down to {widest.floor:.2f}), which leaks too"
    return check("undecided", widest, f"{widest.clause}, {why}.", more_records=more)


def _with_acceptance(check: Check, accepted: Sequence[AcceptedRisk], today: date) -> Check:
    """Attach the latest exception that was signed for an unmet limit, and apply it unless it has lapsed."""
    signed = [risk for risk in accepted if risk.covers(check.model, check.sensitive, check.limit)]
    if check.outcome == "met" or not signed:
        return check
    risk = max(signed, key=lambda one: one.until)
    acceptance = Acceptance(reason=risk.reason, by=risk.by, until=risk.until, instead_of=check.outcome)
    outcome = "accepted" if risk.holds_on(today) else check.outcome
    return check.model_copy(update={"outcome": outcome, "acceptance": acceptance})
