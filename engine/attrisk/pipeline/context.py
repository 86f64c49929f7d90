"""What the attack stages work with: a finding's plan, its records and its logs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from attrisk.attacks import ATTACKS
from attrisk.data.records import Shard
from attrisk.data.sampling import Sample
from attrisk.locations import Location
from attrisk.pipeline.finding_plan import FindingPlan, ScenarioPlan
from attrisk.pipeline.load import Inputs
from attrisk.pipeline.record_view import AuditedRecords, RecordView
from attrisk.queries.log import Log, LoggedAnswers, read_shard
from attrisk.runtime.executor import Executor
from attrisk.store.run_folder import RunFolder


@dataclass(frozen=True)
class LogReader:
    """Reads a scenario's tallies, and the answers observed on the real records from full knowledge's log."""

    folder: Location
    scenario: Log
    observed: Log | None = None

    def read(self, shard: Shard) -> LoggedAnswers:
        logged = read_shard(self.folder, self.scenario, shard)
        if self.observed is None:
            return logged
        return replace(logged, answers=read_shard(self.folder, self.observed, shard).answers)


@dataclass(frozen=True)
class AttackContext:
    """What the attack stages work with for one model and sensitive column. It stays in the driver."""

    inputs: Inputs
    planned: FindingPlan
    folder: RunFolder
    executor: Executor

    @property
    def evaluation_share(self) -> float:
        """The share of the training split that is in the evaluation sample."""
        return self.planned.evaluation_size / self.inputs.table.sizes["train"]

    def logs(self, scenario: ScenarioPlan, *, with_observed: bool) -> LogReader:
        """Make a reader of a scenario's log, which workers can be sent."""
        full = self.planned.scenarios[0]
        observed = full.queries.log if with_observed and scenario is not full else None
        return LogReader(self.folder.location, scenario.queries.log, observed)

    def view(
        self, scenario: ScenarioPlan, known: Sequence[str], *, with_subgroups: bool = False
    ) -> RecordView:
        """Make a view of a scenario's records, with these known columns."""
        planned = self.planned
        view = RecordView.of(
            self.inputs.table, planned.target, scenario.secret, known, planned.subject.people
        )
        return replace(view, subgroups=planned.subgroups) if with_subgroups else view

    def sample(self, scenario: ScenarioPlan, known: Sequence[str], size: int) -> AuditedRecords:
        """Read a seeded sample of about `size` training records, with these known columns."""
        table, view = self.inputs.table, self.view(scenario, known)
        if not size:
            return view(table.read("train", 0, 0, view.names))
        return view(Sample.of(table, ["train"], size, self.inputs.spec.seed).records(view.names))


def columns_to_read(scenario: ScenarioPlan, attacks: Iterable[str]) -> tuple[str, ...]:
    """Name the known columns that these attacks look at. One that does not learn looks at none."""
    return scenario.known if any(ATTACKS[name].learns for name in attacks) else ()
