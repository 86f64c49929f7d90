"""Plan one model's membership test: its cohort, its reference models and its attacks."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from attrisk import limits
from attrisk.data.levels import Levels
from attrisk.data.records import BLOCK_ROWS, Split
from attrisk.errors import InputError
from attrisk.pipeline.finding_plan import subgroup_levels
from attrisk.pipeline.load import Inputs
from attrisk.pipeline.membership.cohort import CohortChoice
from attrisk.pipeline.subjects import person_key
from attrisk.targets.preflight.checks import Preflight
from attrisk.targets.refitting import Refitter
from attrisk.targets.target import Target
from attrisk.targets.trainer import NoTrainer

MOST_RECORDS = 1_000_000
MOST_CELLS = 1 << 27  # records times their columns and answers
ENOUGH_NON_MEMBERS = 5_000
_REMOTE_UNIT_RECORDS = 4_096


@dataclass(frozen=True)
class MembershipPlan:
    """All that the membership test of one model will do."""

    target: Target
    checked: Preflight
    choice: CohortChoice | None = None
    """None without a holdout, when nothing can be done."""
    records: int = 0
    """About how many the cohort has."""
    subgroups: Mapping[str, Levels] = field(default_factory=dict)
    refitter: Refitter | None = None
    references: int = 0
    no_trainer: str | None = None
    """Why the model cannot be refitted."""
    full_sample_size: int | None = None
    """If the cohort is a sample of the training split, the `membership.sample` that would take all of it."""
    reads_margins: bool = False

    @property
    def query_units(self) -> int:
        return -(-self.records // (_REMOTE_UNIT_RECORDS if self.target.is_remote else BLOCK_ROWS))

    @property
    def query_seconds(self) -> float:
        """About how long the model takes to answer about the cohort."""
        return self.checked.seconds_per_query * self.records

    @property
    def obstacle(self) -> str | None:
        """Why the test will not be able to clear the model, if that is known already."""
        if self.choice is None:
            return f"there is no holdout of {limits.SMALLEST_GROUP} or more records"
        if not self.references:
            return f"{self.no_trainer}, and it has no `trainer`" if self.no_trainer else "`references` is 0"
        return (
            f"it takes a sample. `membership.sample: {self.full_sample_size}` takes all"
            if self.full_sample_size
            else None
        )


def plan_membership(inputs: Inputs, target: Target, checked: Preflight) -> MembershipPlan:
    """Plan the membership test of one model."""
    spec, sizes = inputs.spec, inputs.table.sizes
    assert spec.membership is not None
    by_margins = target.with_margins()
    target = by_margins or target
    try:
        refitter, no_trainer = Refitter.of(target, inputs.table, spec.folder), None
    except NoTrainer as reason:
        refitter, no_trainer = None, str(reason)
    except InputError as error:
        raise spec.error(f"models.{target.name}.trainer", str(error)) from None
    if sizes.get("holdout", 0) < limits.SMALLEST_GROUP:
        return MembershipPlan(target, checked, no_trainer=no_trainer)

    subgroups, person = subgroup_levels(inputs), person_key(inputs, [*target.inputs, target.label])
    names = tuple(
        dict.fromkeys([*target.inputs, target.label, *subgroups, *(person.names if person else ())])
    )
    # With a far larger holdout, the references would learn from far more records than the model did.
    useful = min(sizes["holdout"], max(2 * sizes["train"], ENOUGH_NON_MEMBERS))
    most = spec.membership.sample or min(
        MOST_RECORDS, MOST_CELLS // (len(names) + spec.membership.references)
    )
    outside = min(useful, max(most // 4, most - sizes["train"]))
    taken: dict[Split, int] = {"train": min(sizes["train"], most - outside), "holdout": outside}
    shares = {split: count / sizes[split] for split, count in taken.items()}
    return MembershipPlan(
        target,
        checked,
        CohortChoice(names, target.label, target.task, person, shares, sizes["train"], spec.seed),
        sum(taken.values()),
        subgroups,
        refitter,
        spec.membership.references if refitter else 0,
        no_trainer,
        sizes["train"] + useful if shares["train"] < 1 else None,
        by_margins is not None,
    )
