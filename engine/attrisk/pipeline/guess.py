"""Stage 5: guess every record with every attack, shard by shard, and count the guesses."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from attrisk.arrays import Ints
from attrisk.attacks import ATTACKS
from attrisk.attacks.shared import Capability, cases
from attrisk.attacks.shared.fit_and_guess import FittedAttack
from attrisk.data.records import Records, Shard, Split
from attrisk.formats import tables
from attrisk.locations import Location
from attrisk.pipeline.context import AttackContext, LogReader, columns_to_read
from attrisk.pipeline.finding_plan import ScenarioPlan
from attrisk.pipeline.fit import FittedScenario
from attrisk.pipeline.forecast import guessing_seconds
from attrisk.pipeline.record_view import RecordView
from attrisk.report.progress import Advance
from attrisk.scoring.certainty import lifts_of
from attrisk.scoring.counts import Counts
from attrisk.scoring.memorisation import likeliest_values
from attrisk.scoring.outcomes import Codebook, Outcomes
from attrisk.scoring.risk import RiskRanking, risk_table
from attrisk.seeds import in_sample
from attrisk.store.run_folder import ATTACK_SETS, ATTEMPTS, GUESSES


@dataclass(frozen=True)
class GuessedScenario:
    """How the attacks did in one scenario. Each record's guesses are in the run folder."""

    counts: Mapping[Split, Counts]
    sample: Outcomes | None
    """The guesses for the evaluation sample, in the scenarios that need them."""
    holdout_sample: Outcomes | None
    risks: pd.DataFrame | None
    """The most exposed training records, ranked; None under partial knowledge."""


def guess_scenario(
    context: AttackContext, scenario: ScenarioPlan, fitted: FittedScenario, advance: Advance
) -> GuessedScenario:
    """Guess both splits, one task for each shard, and commit the files that the tasks write."""
    planned, queries = context.planned, scenario.queries
    sees_observed = any(Capability.OBSERVED in ATTACKS[name].capabilities for name in scenario.attacks)
    sizes = context.inputs.table.sizes
    sampled: list[Split] = (
        list(sizes) if scenario.knows_the_rest else ["train"] if scenario.hides_other_secrets else []
    )
    shared = _Guessing(
        queries.model,
        queries.sensitive,
        queries.unknown,
        planned.codebook,
        context.view(scenario, columns_to_read(scenario, scenario.attacks), with_subgroups=True),
        context.logs(scenario, with_observed=sees_observed or scenario.knows_the_rest),
        fitted.attacks,
        context.inputs.spec.seed,
        {split: planned.evaluation_size / sizes[split] for split in sampled},
        scenario.knows_the_rest and "holdout" in sizes,
    )
    counts: dict[Split, Counts] = {}
    samples: dict[Split, dict[int, Outcomes]] = {split: {} for split in sampled}
    ranking = RiskRanking()
    table, work = (
        context.inputs.table,
        ((shard, _GuessUnit(shard, ranking.floor)) for shard in queries.shards),
    )
    runs = table.runs(work, shared.view.names, guessing_seconds(scenario))
    for done in table.as_tasks(context.executor, shared, guess_shard, runs):
        split, start = done.shard.split, done.shard.start
        for subfolder, attempt in done.attempts.items():
            context.folder.commit(
                attempt, context.folder / subfolder / f"{queries.hash[:16]}-{split}-{start:012}.parquet"
            )
        counts[split] = counts[split] + done.counts if split in counts else done.counts
        if done.sample is not None:
            samples[split][start] = done.sample
        if done.risks is not None:
            ranking.add(done.risks)
        advance(1)
    joined = {split: Outcomes.concat([own[start] for start in sorted(own)]) for split, own in samples.items()}
    return GuessedScenario(
        {split: counts[split] for split in context.inputs.table.sizes},
        joined.get("train"),
        joined.get("holdout"),
        None if queries.unknown else ranking.ranked(),
    )


@dataclass(frozen=True)
class _Guessing:
    """What all shards of one scenario share."""

    model: str
    sensitive: str
    unknown: tuple[str, ...]
    codebook: Codebook
    view: RecordView
    logs: LogReader
    attacks: Mapping[str, FittedAttack]
    seed: int
    evaluation_shares: Mapping[Split, float]
    """Of each split that has an evaluation sample."""
    seeks_memorisation: bool
    """Whether to measure lifts and likeliest values too. They need a holdout, and the real answers."""


@dataclass(frozen=True)
class _GuessUnit:
    shard: Shard
    lowest_risk: float
    """A lower one cannot enter the ranking any more, and is not sent back."""

    def __str__(self) -> str:
        return f"the attacks on {self.shard}"


@dataclass(frozen=True)
class _GuessedShard:
    shard: Shard
    counts: Counts
    attempts: Mapping[str, Location]
    """The files that were written, by the folder that the driver moves each into."""
    sample: Outcomes | None
    risks: pd.DataFrame | None


def guess_shard(shared: _Guessing, unit: _GuessUnit, records: Records) -> _GuessedShard:
    """Guess one shard with every attack, write the guesses, and count them. It runs on a worker."""
    split, logged = unit.shard.split, shared.logs.read(unit.shard)
    audited = shared.view(records).with_answers(logged)
    known, rows = audited.known, audited.rows
    case, case_1_value = (None, None) if known.tallies is None else cases(known)
    out_of_fold = {
        name: fitted.guess_out_of_fold(known, rows, split) for name, fitted in shared.attacks.items()
    }
    outcomes = Outcomes(
        rows,
        audited.truth,
        known.labels,
        {name: fitted.guess(known, rows, split) for name, fitted in shared.attacks.items()},
        {name: guesses for name, guesses in out_of_fold.items() if guesses is not None},
        audited.groups,
        None if logged.answers is None else logged.answers.labels == known.labels,
        case,
        case_1_value,
        people=known.people,
        weights=audited.weights,
    )
    if known.tallies is not None and shared.seeks_memorisation:
        likeliest = likeliest_values(known, shared.seed, split, rows)
        outcomes = replace(outcomes, lift=lifts_of(known, audited.truth), likeliest=likeliest)
    is_full_training = split == "train" and not shared.unknown  # the training split, under full knowledge
    attempts = {GUESSES: _write_guesses(shared, split, outcomes)}
    if (
        is_full_training
        and case_1_value is not None
        and any(fitted.attack_set for fitted in shared.attacks.values())
    ):
        attempts[ATTACK_SETS] = _write_attack_set(shared, rows, case_1_value)
    sample = None
    if split in shared.evaluation_shares:
        sample = replace(outcomes, likeliest=None).take(
            np.flatnonzero(in_sample(rows, shared.evaluation_shares[split], shared.seed))
        )
    reacts = known.tallies is not None and known.tallies.reacts(None if shared.unknown else known.observed)
    counts = Counts.of(outcomes, shared.codebook, reacts=reacts)
    return _GuessedShard(
        unit.shard,
        counts,
        attempts,
        sample,
        risk_table(outcomes, unit.lowest_risk) if is_full_training else None,
    )


def _write_guesses(shared: _Guessing, split: str, outcomes: Outcomes) -> Location:
    common: dict[str, tables.ColumnData] = {
        "model": shared.model,
        "sensitive": shared.sensitive,
        "unknown": "+".join(shared.unknown),
        "split": split,
        "row": outcomes.rows,
        "case": np.zeros(len(outcomes), np.int8) if outcomes.cases is None else outcomes.cases,
    }
    parts = (
        {**common, "attack": name, "guess": (guessed.values, shared.codebook.values), "score": guessed.score}
        for name, guessed in outcomes.guesses.items()
    )
    return tables.write_attempt(shared.logs.folder / ATTEMPTS, tables.GUESS_COLUMNS, parts)


def _write_attack_set(shared: _Guessing, rows: Ints, case_1_value: Ints) -> Location:
    inside = case_1_value >= 0
    part: dict[str, tables.ColumnData] = {
        "model": shared.model,
        "sensitive": shared.sensitive,
        "row": rows[inside],
        "value": (case_1_value[inside], shared.codebook.values),
    }
    return tables.write_attempt(shared.logs.folder / ATTEMPTS, tables.ATTACK_SET_COLUMNS, [part])
