"""Plan one finding: its scenarios, each with its queries and attacks, and the groups to count in."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from attrisk.analyses.attribute.attacks import ATTACKS
from attrisk.analyses.attribute.counts import groupings_of
from attrisk.analyses.attribute.outcomes import Codebook
from attrisk.analyses.attribute.subjects import Subject
from attrisk.core import limits
from attrisk.core.errors import InputError, listing, one_line
from attrisk.data.levels import Levels, levels_of
from attrisk.data.sampling import Sample
from attrisk.data.secret import Secret
from attrisk.data.secret_building import with_linked
from attrisk.feed.preflight import Preflight
from attrisk.feed.target import Target
from attrisk.models.regression import Regression
from attrisk.pipeline.load import Audit
from attrisk.queries.planner import QueryPlan, plan_queries

_CODES_UP_TO = 50  # a subgroup column with no more numbers than this has a group for each
_MOST_INTERSECTIONS = 15
_MOST_SAMPLED_ANSWERS = 1 << 23  # records x candidates x classes held at once
_MOST_SAMPLED_CELLS = 1 << 27  # records x columns held at once
_EVALUATION_RECORDS = 50_000
_LINKED = "(linked)"  # tells a scenario that moves some columns from the spec's own that only hides them


@dataclass(frozen=True)
class ScenarioPlan:
    """What the attacker does not know, and the queries and attacks that follow from it."""

    queries: QueryPlan
    known: tuple[str, ...]
    attacks: tuple[str, ...]
    skipped: Mapping[str, str]
    """Why the model does not allow an attack."""
    hides_other_secrets: bool = False
    moves_stand_ins: bool = False
    """Whether its candidates set inputs that the search found. No attack carries over from full knowledge."""

    @property
    def secret(self) -> Secret:
        return self.queries.strategy.secret

    @property
    def knows_the_rest(self) -> bool:
        """Whether the attacker knows every column that the candidates do not set."""
        return self.moves_stand_ins or not self.queries.unknown


@dataclass(frozen=True)
class FindingPlan:
    """One model and one sensitive column: what a finding is about."""

    target: Target
    subject: Subject
    scenarios: tuple[ScenarioPlan, ...]
    """Full knowledge first."""
    checked: Preflight
    subgroups: Mapping[str, Levels]
    codebook: Codebook
    sample_size: int
    """About how many training records the attacks are fitted on."""
    unvaried_stand_ins: tuple[str, ...] = ()
    """Inputs that stand in for the secret, and that no scenario moves."""
    gaps: tuple[str, ...] = ()
    """Sentences on attacks that were due and did not fit the spec's budget."""
    warnings: tuple[str, ...] = ()

    @property
    def secret(self) -> Secret:
        return self.subject.secret

    @property
    def evaluation_size(self) -> int:
        """The size of the evaluation sample, whose guesses are kept for what counts cannot tell."""
        return min(self.sample_size, _EVALUATION_RECORDS)


def plan_finding(
    inputs: Audit, target: Target, subject: Subject, shard_rows: int, checked: Preflight
) -> FindingPlan:
    """Plan a subject under full knowledge, and in each scenario of the spec that bears on it."""
    secret, known = subject.secret, set(subject.known)

    def hideable(names: Sequence[str]) -> tuple[str, ...]:
        own = (secret.name, *secret.columns)
        return tuple(
            sorted({name for name in names if name not in own and known & _columns_behind(inputs, [name])})
        )

    listed = [other.name for other in inputs.secrets]
    others = hideable(listed) if len(listed) > 1 and secret.name in listed else None
    has_scenarios = subject.is_read_by(target) and not subject.blank_of
    unknowns = [(), *map(hideable, inputs.unknown), others or ()] if has_scenarios else [()]
    _refuse_same_names(inputs, unknowns)
    scenarios = tuple(
        replace(
            plan_scenario(inputs, target, subject, unknown, shard_rows, checked),
            hides_other_secrets=unknown == others,
        )
        for unknown in dict.fromkeys(unknowns)
    )
    subgroups = subgroup_levels(inputs, secret.own_columns)
    codebook, sample_size = _codebook(target, secret, subgroups), _sample_size(inputs, target, secret)
    return FindingPlan(target, subject, scenarios, checked, subgroups, codebook, sample_size)


def with_stand_ins(
    inputs: Audit, planned: FindingPlan, shard_rows: int, check_caps: Callable[[Sequence[QueryPlan]], None]
) -> FindingPlan:
    """Add a scenario for each set of inputs that stands in for the secret, within the budget and caps."""
    subject, scenarios = planned.subject, list(planned.scenarios)
    unvaried_stand_ins, warnings = list(subject.stand_ins.unvaried), []
    for names in subject.stand_ins.sets:
        linked = replace(
            subject,
            secret=with_linked(subject.secret, names, inputs.table),
            recompute=None,
            known=tuple(name for name in subject.known if name not in names),
        )
        is_taken = any(set(one.queries.unknown) == set(names) for one in scenarios)
        unknown = (*names, _LINKED) if is_taken else names
        try:
            scenario = plan_scenario(inputs, planned.target, linked, unknown, shard_rows, planned.checked)
            check_caps([one.queries for one in (*scenarios, scenario)])
            scenarios.append(replace(scenario, moves_stand_ins=True))
        except InputError as error:
            unvaried_stand_ins += names
            warnings.append(
                f"{subject.secret.name!r} was not attacked through {listing(names)}. {one_line(error)}"
            )
    return replace(
        planned,
        scenarios=tuple(scenarios),
        sample_size=min(_sample_size(inputs, planned.target, one.secret) for one in scenarios),
        unvaried_stand_ins=tuple(dict.fromkeys(unvaried_stand_ins)),
        warnings=tuple(warnings),
    )


def plan_scenario(
    inputs: Audit,
    target: Target,
    subject: Subject,
    unknown: Iterable[str],
    shard_rows: int,
    checked: Preflight,
) -> ScenarioPlan:
    """Plan the queries and attacks of an attacker who lacks the `unknown` columns."""
    names = tuple(sorted(unknown))
    queries = plan_queries(
        target,
        inputs.table,
        subject.secret,
        names,
        inputs.spec.queries,
        shard_rows,
        others=inputs.secrets,
        seconds_per_query=checked.seconds_per_query,
        recompute=subject.recompute,
    )
    skipped = {
        name: obstacle
        for name, attack in ATTACKS.items()
        if (obstacle := attack.obstacle(has_scores=target.has_scores, is_input=subject.is_read_by(target)))
    }
    attacks = tuple(
        name for name in ATTACKS if name in (inputs.spec.attacks or ATTACKS) and name not in skipped
    )
    hidden = _columns_behind(inputs, names)
    return ScenarioPlan(
        queries, tuple(name for name in subject.known if name not in hidden), attacks, skipped
    )


def _sample_size(inputs: Audit, target: Target, secret: Secret) -> int:
    answers, columns = (
        len(secret.value_of) * len(target.task.names),
        len({*target.inputs, *inputs.also_known}),
    )
    return min(inputs.spec.sample, _MOST_SAMPLED_ANSWERS // answers, _MOST_SAMPLED_CELLS // columns)


def _columns_behind(inputs: Audit, names: Iterable[str]) -> set[str]:
    """Find the table's columns that hiding these names hides.

    A one-hot secret is hidden whole, whether it is named itself or by one of its columns.
    """
    hidden = set(names)
    for secret in inputs.secrets:
        if not hidden.isdisjoint([secret.name, *secret.columns]):
            hidden.update(secret.columns)
    return hidden


def _refuse_same_names(inputs: Audit, unknowns: Iterable[tuple[str, ...]]) -> None:
    """Refuse two scenarios that would have one name.

    The stored tables name a scenario by its columns joined with `+`, which a column's name may hold.
    """
    named: dict[str, tuple[str, ...]] = {}
    for unknown in unknowns:
        if named.setdefault(name := "+".join(unknown), unknown) != unknown:
            raise inputs.spec.error("unknown", f"two scenarios would both be called {name!r}. Remove one.")


def subgroup_levels(inputs: Audit, but: Sequence[str] = ()) -> dict[str, Levels]:
    """Cut the subgroup columns into groups, `but` for some and the label, which has its own breakdown."""
    names = [name for name in inputs.subgroups if name not in (inputs.label, *but)]
    if not names:
        return {}
    sample = Sample.of(inputs.table, ["train"], inputs.spec.sample).records(names)
    columns = inputs.table.columns
    return {
        name: levels_of(columns[name], sample[name], most=limits.GROUPS, few=_CODES_UP_TO) for name in names
    }


def _codebook(target: Target, secret: Secret, levels: Mapping[str, Levels]) -> Codebook:
    pairs = [(a, b) for a, b in combinations(levels, 2) if len(levels[a]) * len(levels[b]) <= limits.GROUPS]
    codebook = Codebook(
        secret.values,
        secret.positive,
        target.label,
        target.task.names,
        {name: cut.names for name, cut in levels.items()},
        tuple(pairs[:_MOST_INTERSECTIONS]),
        target.task.quartile_range if isinstance(target.task, Regression) else 1.0,
    )
    groupings_of(codebook)  # refuses too many groups now, and not after all the queries
    return codebook
