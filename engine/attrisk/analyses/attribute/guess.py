"""Guess every record with every attack, shard by shard, and count the guesses."""

import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from attrisk.analyses.attribute.attacks import ATTACKS
from attrisk.analyses.attribute.attacks.declaration import Capability, cases
from attrisk.analyses.attribute.attacks.fitting import Batch, FittedAttack
from attrisk.analyses.attribute.certainty import lifts_of
from attrisk.analyses.attribute.context import AttackContext, ShardReader, ShardUnit, columns_to_read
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
from attrisk.analyses.attribute.subjects import AuditedRecords
from attrisk.core.arrays import Ints
from attrisk.core.locations import Location
from attrisk.core.seeds import in_sample
from attrisk.data.records import Records, Shard, Split
from attrisk.formats import tables
from attrisk.runtime.graph import Node
from attrisk.store.checkpoints import key_of, pickled, unpickled, with_checksum
from attrisk.store.run_folder import GUESSES, Attempt, write_attempt
from attrisk.store.units import Done


class _Guessed(NamedTuple):
    """The results for some shards of one split."""

    shards: tuple[Shard, ...]
    counts: Counts
    risks: Risks | None
    sample: Outcomes | None = None


@dataclass
class GuessedScenario:
    """How the attacks did in one scenario, added up as its shards arrive."""

    counts: dict[Split, Counts] = field(default_factory=dict)
    ranking: RiskRanking = field(default_factory=RiskRanking)
    """The most exposed training records, under full knowledge."""
    samples: dict[tuple[Shard, ...], Outcomes] = field(default_factory=dict)
    """The evaluation sample in each run of shards guessed just now. Its true values are never stored."""

    def add(self, part: _Guessed) -> None:
        split = part.shards[0].split
        self.counts[split] = self.counts[split] + part.counts if split in self.counts else part.counts
        if part.risks is not None:
            self.ranking.add(part.risks)
        if part.sample is not None:
            self.samples[part.shards] = part.sample


def guessing_key(context: AttackContext, fits: Mapping[str, FitStep]) -> str:
    """Name a scenario's guesses and counts."""
    view = context.view((), with_subgroups=True)
    return key_of(
        context.key_with(view),
        context.planned.codebook,
        [fit.key for fit in fits.values()],
        context.planned.evaluation_size,
        context.audit.spec.seed,
    )


async def guess_scenario(context: AttackContext, fits: Mapping[str, FitStep], key: str) -> GuessedScenario:
    """Guess the shards that no run has committed under this key, and add up the counts of all."""
    run, what = context.run, f"the attacks for {context}"
    guessed = GuessedScenario()
    units = [
        _GuessUnit(what, shard, (run.folder / GUESSES / f"{stem}.parquet", run.checkpoint(stem)))
        for shard in context.scenario.queries.shards
        for stem in [context.file_stem(shard, key)]
    ]

    def accept(part: _Guessed) -> None:
        guessed.add(part)
        run.attacking.advance(len(part.shards))

    if pending := await run.reuse(units, _restored, accept):
        shared = await guessing(context, fits)
        await run.table.over_shards(
            run.executor,
            "guess",
            run.table.share(shared),
            guess_shard,
            (replace(unit, lowest_risk=guessed.ranking.floor) for unit in pending),
            shared.reader.view.names,
            lambda done: accept(done.value),
            run.commit,
            combine=_joined,
            seconds_per_record=guessing_seconds(context.planned, context.scenario),
        )
    return guessed


async def evaluation_samples(
    context: AttackContext, fits: Mapping[str, FitStep], guessed: Node[GuessedScenario]
) -> dict[Split, Outcomes]:
    """Join each split's evaluation sample. In the shards that were reused, it is guessed again."""
    run, splits = context.run, _evaluation_shares(context)
    samples = (await guessed).samples
    sampled = set(itertools.chain.from_iterable(samples))
    if lacking := [shard for split in splits for shard in context.shards(split) if shard not in sampled]:
        shared = await guessing(context, fits)
        units = (ShardUnit(f"the evaluation sample of {context}", shard) for shard in lacking)
        await run.table.over_shards(
            run.executor,
            "sample",
            run.table.share(shared),
            _guess_sample,
            units,
            shared.reader.view.names,
            samples.update,
        )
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
    """Its two files hold the guesses, and their counts and risks."""

    lowest_risk: float = 0
    """A lower one cannot enter the ranking any more, and is not sent back."""


@dataclass(frozen=True)
class Guessing:
    """What all shards of one scenario share."""

    codebook: Codebook
    reader: ShardReader
    attacks: Mapping[str, FittedAttack]
    seed: int
    sample_share: float
    evaluation_shares: Mapping[Split, float]
    seeks_memorisation: bool
    """Whether to measure lifts and likeliest values too. They need a holdout, and the real answers."""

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

    def with_likeliest(self, split: Split, audited: AuditedRecords, outcomes: Outcomes) -> Outcomes:
        if outcomes.lift is None:
            return outcomes
        return replace(outcomes, likeliest=likeliest_values(audited.known, self.seed, split, audited.rows))


async def guessing(context: AttackContext, fits: Mapping[str, FitStep]) -> Guessing:
    scenario = context.scenario
    sees_observed = any(Capability.OBSERVED in ATTACKS[name].capabilities for name in scenario.attacks)
    view = context.view(columns_to_read(scenario), with_subgroups=True)
    return Guessing(
        context.planned.codebook,
        context.reader(view, with_observed=sees_observed or scenario.knows_the_rest),
        await fitted_attacks(fits),
        context.audit.spec.seed,
        context.planned.sample_size / context.run.table.sizes["train"],
        _evaluation_shares(context),
        scenario.knows_the_rest and "holdout" in context.run.table.sizes,
    )


def guess_shard(shared: Guessing, unit: _GuessUnit, records: Records) -> Done[_Guessed]:
    """Guess one shard with every attack, write the guesses, and count them. It runs on a worker."""
    split, is_full = unit.shard.split, not shared.reader.scenario.unknown
    audited = shared.reader.read(unit.shard, records)
    known, rows = audited.known, audited.rows
    outcomes = shared.outcomes(split, audited)
    sample = outcomes.take(shared.sampled(split, rows)) if split in shared.evaluation_shares else None
    outcomes = shared.with_likeliest(split, audited, outcomes)
    reacts = known.tallies is not None and known.tallies.reacts(known.observed if is_full else None)
    counts = Counts.of(outcomes, shared.codebook, reacts=reacts)
    risks = risks_of(outcomes, unit.lowest_risk) if is_full and split == "train" else None
    content = _encode_guesses(shared, split, outcomes)
    counted = pickled((counts, risks))
    for_guesses, for_counts = unit.places
    attempts = [
        Attempt(counted, with_checksum(for_counts, counted)),
        write_attempt(shared.reader.folder, with_checksum(for_guesses, content), content),
    ]
    return Done(_Guessed((unit.shard,), counts, risks, sample), attempts)


def _restored(unit: _GuessUnit, files: Mapping[Location, bytes]) -> _Guessed:
    _, counted = files.values()
    return _Guessed((unit.shard,), *unpickled(counted))


def _joined(done: Sequence[Done[_Guessed]]) -> Done[_Guessed]:
    parts = [one.value for one in done]
    risks = [part.risks for part in parts if part.risks is not None]
    samples = [part.sample for part in parts if part.sample is not None]
    whole = _Guessed(
        tuple(shard for part in parts for shard in part.shards),
        functools.reduce(operator.add, (part.counts for part in parts)),
        highest_risks(risks) if risks else None,
        Outcomes.concat(samples) if samples else None,
    )
    return Done(whole, [attempt for one in done for attempt in one.attempts])


def _guess_sample(shared: Guessing, unit: ShardUnit, records: Records) -> dict[tuple[Shard, ...], Outcomes]:
    split, audited = unit.shard.split, shared.reader.read(unit.shard, records)
    return {(unit.shard,): shared.outcomes(split, audited.take(shared.sampled(split, audited.rows)))}


def _encode_guesses(shared: Guessing, split: str, outcomes: Outcomes) -> bytes:
    log = shared.reader.scenario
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
