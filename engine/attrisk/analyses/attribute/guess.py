"""Stage 6: guess every record with every attack, shard by shard, and count the guesses."""

import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from attrisk.analyses.attribute.attacks import ATTACKS
from attrisk.analyses.attribute.attacks.declaration import Capability, cases
from attrisk.analyses.attribute.attacks.fitting import Batch, FittedAttack
from attrisk.analyses.attribute.certainty import lifts_of
from attrisk.analyses.attribute.context import AttackContext, LogReader, ShardUnit, columns_to_read
from attrisk.analyses.attribute.costs import guessing_seconds
from attrisk.analyses.attribute.counts import Counts
from attrisk.analyses.attribute.fit import FitStep, fitted_attacks
from attrisk.analyses.attribute.memorisation import likeliest_values
from attrisk.analyses.attribute.outcomes import (
    Codebook,
    Outcomes,
    RiskRanking,
    Risks,
    highest_risks,
    risks_of,
)
from attrisk.analyses.attribute.records import AuditedRecords, RecordView
from attrisk.core.arrays import Ints
from attrisk.core.locations import Location
from attrisk.core.seeds import in_sample
from attrisk.data.records import Records, Shard, Split
from attrisk.formats import tables
from attrisk.runtime.graph import THREADS, Node, in_threads
from attrisk.store.checkpoints import key_of, pickled, with_checksum
from attrisk.store.run_folder import GUESSES, Attempt, write_attempt
from attrisk.store.units import RunContext


@dataclass
class GuessedScenario:
    """How the attacks did in one scenario, added up as its shards arrive."""

    counts: dict[Split, Counts] = field(default_factory=dict)
    ranking: RiskRanking = field(default_factory=RiskRanking)
    """The most exposed training records, under full knowledge."""
    samples: dict[tuple[Shard, ...], Outcomes] = field(default_factory=dict)
    """The evaluation sample in each run of shards guessed just now. Its true values are never stored."""

    def add(self, split: Split, counts: Counts, risks: Risks | None) -> None:
        self.counts[split] = self.counts[split] + counts if split in self.counts else counts
        if risks is not None:
            self.ranking.add(risks)


def guessing_key(context: AttackContext, fits: Mapping[str, FitStep]) -> str:
    """Name a scenario's guesses and counts."""
    view = context.view((), with_subgroups=True)
    return key_of(
        context.key_with(view),
        context.planned.codebook,
        [fit.key for fit in fits.values()],
        context.planned.evaluation_size,
        context.inputs.spec.seed,
    )


async def guess_scenario(context: AttackContext, fits: Mapping[str, FitStep], key: str) -> GuessedScenario:
    """Guess the shards that no run has committed under this key, and add up the counts of all."""
    run, guessed = context.run, GuessedScenario()
    units = [
        _GuessUnit(
            f"the attacks for {context}",
            shard,
            run.folder / GUESSES / f"{stem}.parquet",
            run.checkpoint(stem),
        )
        for shard in context.scenario.queries.shards
        for stem in [context.file_stem(shard, key)]
    ]
    if not (pending := await _add_committed(run, units, guessed)):
        return guessed
    shared = await _guessing(context, fits)

    def commit(done: _Guessed) -> None:
        for files in done.files:
            run.checkpoints.write(files.unit.counts, files.checkpoint)
            run.checkpoints.commit(files.guesses)

    def accept(done: _Guessed) -> None:
        shards = tuple(files.unit.shard for files in done.files)
        guessed.add(shards[0].split, done.counts, done.risks)
        if done.sample is not None:
            guessed.samples[shards] = done.sample
        run.attacking.advance(len(shards))

    work = ((unit.shard, replace(unit, lowest_risk=guessed.ranking.floor)) for unit in pending)
    runs = run.table.runs(work, shared.view.names, guessing_seconds(context.planned, context.scenario))
    await run.over_shards(
        "guess", run.for_shards(lambda: shared), guess_shard, runs, accept, commit, combine=_Guessed.joined
    )
    return guessed


async def evaluation_samples(
    context: AttackContext, fits: Mapping[str, FitStep], guessed: Node[GuessedScenario]
) -> dict[Split, Outcomes]:
    """Join each split's evaluation sample. In the shards that were reused, it is guessed again."""
    run, samples, splits = context.run, (await guessed).samples, _evaluation_shares(context)
    sampled = set(itertools.chain.from_iterable(samples))
    if lacking := [shard for split in splits for shard in context.shards(split) if shard not in sampled]:
        shared = await _guessing(context, fits)
        work = ((shard, ShardUnit(f"the evaluation sample of {context}", shard)) for shard in lacking)
        runs = run.table.runs(work, shared.view.names)
        await run.over_shards("sample", run.for_shards(lambda: shared), _guess_sample, runs, samples.update)
    joined = {}
    for split in splits:
        whole = Outcomes.concat([samples.pop(shards) for shards in list(samples) if shards[0].split == split])
        joined[split] = whole.take(whole.rows.argsort())
    return joined


def _evaluation_shares(context: AttackContext) -> dict[Split, float]:
    """Give the evaluation sample's share of each split that has one in this scenario."""
    scenario = context.scenario
    return {
        split: context.planned.evaluation_size / size
        for split, size in context.run.table.sizes.items()
        if scenario.knows_the_rest or (scenario.hides_other_secrets and split == "train")
    }


@dataclass(frozen=True)
class _GuessUnit(ShardUnit):
    guesses: Location
    counts: Location
    """With `guesses`, the places of its two files."""
    lowest_risk: float = 0
    """A lower one cannot enter the ranking any more, and is not sent back."""


async def _add_committed(
    run: RunContext, units: Sequence[_GuessUnit], guessed: GuessedScenario
) -> list[_GuessUnit]:
    """Add the counts of the units whose two files are whole, and give the other units."""
    files = {
        unit: (run.checkpoints.claim(unit.guesses), run.checkpoints.claim(unit.counts)) for unit in units
    }
    found, added = [unit for unit in units if all(files[unit])], set()

    def load(unit: _GuessUnit) -> Sequence[tuple[Counts, Risks | None]]:
        guesses, counts = files[unit]
        return run.load(counts) if run.read(guesses) else ()

    for start in range(0, len(found), THREADS):  # a few at a time, since counts can be large
        some = found[start : start + THREADS]
        for unit, loaded in zip(some, await in_threads(load, some), strict=True):
            if loaded:
                guessed.add(unit.shard.split, *loaded[0])
                added.add(unit)
                run.attacking.advance()
    return [unit for unit in units if unit not in added]


@dataclass(frozen=True)
class _Guessing:
    """What all shards of one scenario share."""

    codebook: Codebook
    view: RecordView
    logs: LogReader
    attacks: Mapping[str, FittedAttack]
    seed: int
    sample_share: float
    evaluation_shares: Mapping[Split, float]
    seeks_memorisation: bool
    """Whether to measure lifts and likeliest values too. They need a holdout, and the real answers."""

    def read(self, shard: Shard, records: Records) -> AuditedRecords:
        return self.logs.join(self.view(records), shard)

    def sampled(self, split: Split, rows: Ints) -> Ints:
        """Find the places of the rows that are in the evaluation sample."""
        return np.flatnonzero(in_sample(rows, self.evaluation_shares[split], self.seed))

    def outcomes(self, split: Split, audited: AuditedRecords) -> Outcomes:
        """Guess some records with every attack."""
        known, rows = audited.known, audited.rows
        right, squared_errors = (None, None) if known.observed is None else known.real_fit.quality()
        case, case_1_value = (None, None) if known.tallies is None else cases(known)
        batch = Batch(known, rows, split, self.seed, self.sample_share)
        guesses = {name: fitted.guess(batch) for name, fitted in self.attacks.items()}
        out_of_fold = {
            name: one.guess_out_of_fold(batch, guesses[name]) for name, one in self.attacks.items()
        }
        return Outcomes(
            rows,
            audited.truth,
            known.labels,
            guesses,
            {name: crossed for name, crossed in out_of_fold.items() if crossed is not None},
            audited.groups,
            right,
            case,
            case_1_value,
            lifts_of(known, audited.truth) if known.tallies is not None and self.seeks_memorisation else None,
            people=known.people,
            weights=audited.weights,
            squared_errors=squared_errors,
        )


async def _guessing(context: AttackContext, fits: Mapping[str, FitStep]) -> _Guessing:
    scenario = context.scenario
    sees_observed = any(Capability.OBSERVED in ATTACKS[name].capabilities for name in scenario.attacks)
    return _Guessing(
        context.planned.codebook,
        context.view(columns_to_read(scenario), with_subgroups=True),
        context.logs(with_observed=sees_observed or scenario.knows_the_rest),
        await fitted_attacks(fits),
        context.inputs.spec.seed,
        context.planned.sample_size / context.run.table.sizes["train"],
        _evaluation_shares(context),
        scenario.knows_the_rest and "holdout" in context.run.table.sizes,
    )


@dataclass(frozen=True)
class _ShardFiles:
    """What is to be committed for one shard."""

    unit: _GuessUnit
    guesses: Attempt
    checkpoint: bytes
    """Its counts and risks, encoded."""


@dataclass(frozen=True)
class _Guessed:
    """The results for some shards of one split."""

    files: Sequence[_ShardFiles]
    counts: Counts
    risks: Risks | None
    sample: Outcomes | None

    @staticmethod
    def joined(parts: Sequence["_Guessed"]) -> "_Guessed":
        risks = [part.risks for part in parts if part.risks is not None]
        samples = [part.sample for part in parts if part.sample is not None]
        return _Guessed(
            [files for part in parts for files in part.files],
            functools.reduce(operator.add, (part.counts for part in parts)),
            highest_risks(risks) if risks else None,
            Outcomes.concat(samples) if samples else None,
        )


def guess_shard(shared: _Guessing, unit: _GuessUnit, records: Records) -> _Guessed:
    """Guess one shard with every attack, write the guesses, and count them. It runs on a worker."""
    split, audited, is_full = (
        unit.shard.split,
        shared.read(unit.shard, records),
        not shared.logs.scenario.unknown,
    )
    known, rows = audited.known, audited.rows
    outcomes = shared.outcomes(split, audited)
    sample = outcomes.take(shared.sampled(split, rows)) if split in shared.evaluation_shares else None
    if outcomes.lift is not None:
        outcomes = replace(outcomes, likeliest=likeliest_values(known, shared.seed, split, rows))
    reacts = known.tallies is not None and known.tallies.reacts(known.observed if is_full else None)
    counts = Counts.of(outcomes, shared.codebook, reacts=reacts)
    risks = risks_of(outcomes, unit.lowest_risk) if is_full and split == "train" else None
    content = _encode_guesses(shared, split, outcomes)
    attempt = write_attempt(shared.logs.folder, with_checksum(unit.guesses, content), content)
    return _Guessed([_ShardFiles(unit, attempt, pickled((counts, risks)))], counts, risks, sample)


def _guess_sample(shared: _Guessing, unit: ShardUnit, records: Records) -> dict[tuple[Shard, ...], Outcomes]:
    split, audited = unit.shard.split, shared.read(unit.shard, records)
    return {(unit.shard,): shared.outcomes(split, audited.take(shared.sampled(split, audited.rows)))}


def _encode_guesses(shared: _Guessing, split: str, outcomes: Outcomes) -> bytes:
    log = shared.logs.scenario
    common: dict[str, tables.ColumnData] = {
        "model": log.model,
        "sensitive": log.sensitive,
        "unknown": "+".join(log.unknown),
        "split": split,
        "row": outcomes.rows,
        "case": np.zeros(len(outcomes), np.int8) if outcomes.cases is None else outcomes.cases,
    }
    parts = (
        {**common, "attack": name, "guess": (guessed.values, shared.codebook.values), "score": guessed.score}
        for name, guessed in outcomes.guesses.items()
    )
    return tables.encode(tables.GUESS_COLUMNS, parts)
