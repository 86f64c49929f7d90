"""The interface of every kind of analysis: it plans, says what it will cost, and runs to give evidence."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from pydantic import BaseModel

from attrisk.analyses.audit import Audit
from attrisk.core.progress import Progress
from attrisk.feed.preflight import Preflight
from attrisk.feed.target import Target
from attrisk.formats.summary import Doubt, Querying, Remedy, Ruling
from attrisk.models.diagnostics import short_names
from attrisk.models.recipe import NoRecipe
from attrisk.policy.gate import Evidence
from attrisk.policy.remedies import remedy
from attrisk.queries.completion import Logs
from attrisk.queries.planner import QueryPlan
from attrisk.store.units import RunContext

Stored = TypeVar("Stored", bound=BaseModel)
Planned = TypeVar("Planned", bound="Analysis")
_LEAST_RUNG_RECORDS = 2_500  # each doubling beyond this takes a stricter rung to the same effect


class Cost(NamedTuple):
    """What an analysis will take, beyond the query logs that it names."""

    seconds: float = 0
    """On one core."""
    steps: int = 0
    """How often it advances the progress."""
    disk_bytes: int = 0
    details: Sequence[BaseModel] = ()
    """For `attrisk plan` to print."""


class Output(NamedTuple):
    """What an analysis gives."""

    evidence: Sequence[Evidence] = ()
    stored: Callable[[Sequence[Ruling]], Mapping[str, Iterable[object]]] = lambda rulings: {}
    """Gives its own entries for the summary's lists, once its evidence has been ruled on."""
    files: Mapping[str, bytes] = {}
    """For the run folder, by name."""
    queries: Sequence[Querying] = ()
    """Those that are in no query log."""
    doubts: Mapping[str, Sequence[Doubt]] = {}
    """By model. Each joins any analysis's evidence that has a figure under a limit which it blocks."""


class Analysis(ABC):
    """One kind of audit. Making one plans it, and refuses bad input before anything is written."""

    goes_first = False
    """Whether its units are few and long, so that at the end they would leave the other workers idle."""
    logs: Sequence[QueryPlan] = ()
    """The query logs that it reads."""
    asks: Mapping[str, int] = {}
    """How many further queries it puts to each model."""
    least_memory: Mapping[str, int] = {}
    """The bytes without which its work on each model cannot be done."""
    warnings: Sequence[str] = ()
    """From its planning."""

    def __init__(self, earlier: "Plan") -> None:
        self.audit, self.earlier = earlier.audit, earlier

    @staticmethod
    def resolve(audit: Audit, progress: Progress) -> Audit:
        """Add to an audit what it finds that the other analyses must know, before any is planned."""
        return audit

    def cost(self, *, timed: bool = False) -> Cost:
        """Estimate the work that workers could share, or all of it if it may be `timed` by trial runs."""
        return Cost()

    @abstractmethod
    async def run(self, run: RunContext, logs: Logs) -> Output:
        """Do the work, as steps of the run's graph. It gives figures and doubts, and decides nothing."""


@dataclass(frozen=True)
class Plan:
    """An audit whose models have passed the preflight, with the analyses that are planned."""

    audit: Audit
    shard_rows: int
    checked: Mapping[str, Preflight]
    """By model."""
    analyses: tuple[Analysis, ...] = ()

    def analysis(self, kind: type[Planned]) -> Planned:
        """Find an analysis that was planned earlier, to go on from its work."""
        return next(one for one in self.analyses if isinstance(one, kind))

    @property
    def logs(self) -> list[QueryPlan]:
        return [log for analysis in self.analyses for log in analysis.logs]

    @property
    def warnings(self) -> tuple[str, ...]:
        checks = (text for one in self.checked.values() for text in one.warnings)
        planned = (text for analysis in self.analyses for text in analysis.warnings)
        notes = (note for log in self.logs for note in log.notes)
        return tuple(dict.fromkeys([*self.audit.warnings, *checks, *planned, *notes]))

    def check_caps(self, further: Iterable[QueryPlan] = ()) -> None:
        """Refuse further queries if, with those planned, they would pass an endpoint's `max_queries`."""
        distinct = {one.hash: one for one in (*self.logs, *further)}.values()
        for name, target in self.audit.targets.items():
            needed = sum(log.physical for log in distinct if log.model == name)
            needed += sum(analysis.asks.get(name, 0) for analysis in self.analyses)
            if (cap := target.model.spec.max_queries) is not None and needed > cap:
                fix = "Raise the cap, or lower `queries.budget` or `membership.sample`."
                message = f"the audit needs about {needed:,} queries. {fix}"
                raise self.audit.spec.error(f"models.{name}.max_queries", message)


def stricter(target: Target | None, records: int) -> Remedy:
    """Advise stricter settings: a middle rung of the ladder that `harden` climbs with so many records."""
    try:
        ladder = (
            target.model.adapter.recipe().ladder(records, has_offset=bool(target.offset)) if target else []
        )
    except NoRecipe:
        ladder = []
    if not ladder:
        return remedy("regularise")
    higher = int(math.log2(max(records / _LEAST_RUNG_RECORDS, 1)))
    settings = ladder[min((len(ladder) - 1) // 2 + higher, len(ladder) - 1)]
    return remedy(
        "stricter", settings=[f"`{name}={value!r}`" for name, value in short_names(settings).items()]
    )


def ruled(document: Stored, ruling: Ruling) -> Stored:
    """Fill a ruling into an analysis's own document."""
    own = {"verdict", "reasons", "more_records"} & type(document).model_fields.keys()
    return document.model_copy(update={name: getattr(ruling, name) for name in own})
