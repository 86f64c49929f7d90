"""Write the attack set, and fit the attacks on a sample: one unit for each attack and fold."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from attrisk.analyses.attribute.attacks import ATTACKS
from attrisk.analyses.attribute.attacks.declaration import Attack, AttackSetInfo, Capability, Reuse, cases
from attrisk.analyses.attribute.attacks.fitting import FittedAttack, Fold, Guesses, TrainingSet, folds_to_fit
from attrisk.analyses.attribute.context import AttackContext, ShardReader, ShardUnit, columns_to_read
from attrisk.analyses.attribute.outcomes import confusion, expected_confusion
from attrisk.analyses.attribute.planning import FindingPlan
from attrisk.analyses.attribute.subjects import AuditedRecords, RecordView
from attrisk.core.arrays import Floats, Ints, normalised
from attrisk.core.errors import RunError
from attrisk.core.locations import Location
from attrisk.core.seeds import in_sample
from attrisk.data.records import Records, Shard
from attrisk.data.table import ForShards
from attrisk.formats import tables
from attrisk.learners.known import AttackModel, AuxiliaryKnowledge
from attrisk.queries.log import LoggedAnswers
from attrisk.runtime.graph import Node, Step, ready, together
from attrisk.runtime.pool import Shared
from attrisk.store.checkpoints import checked_content, key_of, with_checksum
from attrisk.store.run_folder import ATTACK_SETS, CHECKPOINTS, write_attempt
from attrisk.store.units import Checkpointed, Done

AttackSetParts: TypeAlias = Sequence[Node[Mapping[Shard, Location | None]]]
"""Each gives some of the training split's shards, in order, with their attack sets' files."""

_SHARDS_IN_A_PART = 1_024


def attack_set_parts(context: AttackContext) -> AttackSetParts:
    """Lay out the writing of each training shard's Case 1 records.

    A large table has several parts, so that workers can read one back while the next is being committed.
    """
    view = replace(context.view(()), people=None)
    reader = context.reader(view, with_observed=False)
    shared = context.run.table.share(replace(reader, scenario=reader.scenario.without_probabilities()))
    shards = context.shards("train")
    return [
        Step(_write_part, context, view, shared, shards[start : start + _SHARDS_IN_A_PART])
        for start in range(0, len(shards), _SHARDS_IN_A_PART)
    ]


def no_attack_set(context: AttackContext) -> AttackSetParts:
    """Stand in for the attack set where no attack trains on it."""
    return [ready(dict.fromkeys(context.shards("train")))]


async def _write_part(
    context: AttackContext,
    view: RecordView,
    shared: ForShards[ShardReader],
    shards: Sequence[Shard],
) -> Mapping[Shard, Location]:
    run, key = context.run, context.key_with(view)
    # `attack_sets/` has no column for the scenario, so only that of full knowledge lies there.
    folder = run.folder / (CHECKPOINTS if context.log.plan.unknown else ATTACK_SETS)
    what, files = f"the attack set of {context}", dict[Shard, Location]()
    units = [
        ShardUnit(what, shard, (folder / f"{context.file_stem(shard, key)}.parquet",)) for shard in shards
    ]
    pending = await run.reuse(units, lambda unit, found: {unit.shard: next(iter(found))}, files.update)
    await run.table.over_shards(
        run.executor,
        "attack set",
        shared,
        write_attack_set,
        pending,
        view.names,
        lambda done: files.update(done.value),
        run.commit,
    )
    return {shard: files[shard] for shard in shards}


def write_attack_set(reader: ShardReader, unit: ShardUnit, records: Records) -> Done[dict[Shard, Location]]:
    """Write the records of a shard for which only one value makes the model right. It runs on a worker."""
    audited = reader.read(unit.shard, records)
    values = cases(audited.known)[1]
    part: dict[str, tables.ColumnData] = {
        "model": reader.scenario.model,
        "sensitive": reader.scenario.sensitive,
        "row": audited.rows[values >= 0],
        "value": (values[values >= 0], reader.view.secret.values),
    }
    content = tables.encode(tables.ATTACK_SET_COLUMNS, [part])
    file = with_checksum(unit.places[0], content)
    return Done({unit.shard: file}, [write_attempt(reader.folder, file, content)])


def read_attack_set(file: Location, rows: Ints, values: Sequence[str]) -> Ints:
    """Look some rows up in a shard's attack set. Gives each one's value, or -1 if it is not in the set."""
    if (content := checked_content(file)) is None:
        raise RunError(f"The attack set {file} is damaged. Run the same command again to mend it.")
    table = pq.ParquetFile(pa.BufferReader(content), read_dictionary=["value"]).read(
        ["row", "value"], use_threads=False
    )
    places = np.searchsorted(members := table["row"].to_numpy(), rows)  # the set is in row order
    is_member = np.append(members, -1)[places] == rows
    texts = table["value"].take(pa.array(places, mask=~is_member)).cast(pa.string())
    return np.asarray(pc.index_in(texts, pa.array(values, pa.string())).fill_null(-1))


@dataclass(frozen=True)
class TrainingSample(TrainingSet):
    """The records that the attacks learn from. It holds cells and true values, so it is never stored."""

    weights: Floats | None = None
    """The part of a person that each record counts for; None when each is a person."""

    @staticmethod
    def of(context: AttackContext, audited: AuditedRecords, confusion: Floats | None) -> "TrainingSample":
        """Add to some records what an attacker may know besides, such as the model's `confusion` matrix."""
        spec, prior = context.audit.spec, context.scenario.secret.candidate_prior
        auxiliary = AuxiliaryKnowledge(spec.seed, spec.ensemble, prior, confusion)
        return TrainingSample(audited.known, audited.rows, auxiliary, audited.truth, audited.weights)

    def count(self, guesses: Guesses) -> Floats:
        """Count some guesses about these records, as (value, guess)."""
        return expected_confusion(self.truth, guesses, self.weights)

    def confusion(self, fitted: FittedAttack) -> Floats:
        """Guess these records with a fitted attack, and count the guesses."""
        return self.count(self.guess(fitted))

    def refitted_confusion(self, attack: str) -> Floats:
        """Fit an attack on these records alone, and count its guesses about them."""
        return self.confusion(self.fit(ATTACKS[attack]))

    def narrowed(self, share: float) -> "TrainingSample":
        """Keep the records that are in a seeded sample of this share of the split."""
        which = np.flatnonzero(in_sample(self.rows, share, self.auxiliary.seed))
        weights = None if self.weights is None else self.weights[which]
        return TrainingSample(
            self.records.take(which), self.rows[which], self.auxiliary, self.truth[which], weights
        )


@dataclass(frozen=True)
class FitStep:
    """An attack that is fitted, or loaded, only if something awaits it."""

    key: str
    step: Step[FittedAttack]


def fit_attacks(
    context: AttackContext, sample: Node[Shared[TrainingSample]], reused: Mapping[str, FitStep]
) -> dict[str, FitStep]:
    """Lay out the fits of a scenario's attacks. Those in `reused` keep their models from full knowledge."""
    hidden = sorted(set(context.planned.scenarios[0].known) - set(context.scenario.known))
    return {
        name: FitStep(key_of(reused[name].key, hidden), Step(_hiding, reused[name].step, hidden))
        if name in reused
        else _fit(context, ATTACKS[name], sample)
        for name in context.scenario.attacks
    }


def reusable(fits: Mapping[str, FitStep]) -> dict[str, FitStep]:
    """Pick the fits that can guess with columns hidden."""
    return {name: fit for name, fit in fits.items() if ATTACKS[name].reuse is Reuse.FITTED_MODEL}


async def fitted_attacks(fits: Mapping[str, FitStep]) -> dict[str, FittedAttack]:
    return dict(zip(fits, await together(fit.step for fit in fits.values()), strict=True))


def attack_set_of(attacks: Mapping[str, FittedAttack]) -> AttackSetInfo | None:
    """Find what was learnt from the Case 1 records, if one of these attacks trains on those."""
    return next((fitted.attack_set for fitted in attacks.values() if fitted.attack_set), None)


def fitting_steps(planned: FindingPlan) -> int:
    """Count how often fitting all of a finding's scenarios advances the progress."""
    return sum(_needs_sample(attack) for one in planned.scenarios for attack in one.attacks_to_fit)


def _needs_sample(attack: Attack) -> bool:
    return attack.learns or Capability.CONFUSION in attack.capabilities


def _fit(context: AttackContext, attack: Attack, sample: Node[Shared[TrainingSample]]) -> FitStep:
    run, spec = context.run, context.audit.spec
    given = context.key, attack.name, spec.seed
    if not _needs_sample(attack):
        return FitStep(key_of(given), Step(_fit_at_once, context, attack))
    models = {
        fold: Checkpointed(
            run,
            "fit",
            f"fitting {attack.name} for {context}",
            (given, fold, context.planned.sample_size, attack.builds_attack_set and spec.ensemble),
            sample,
            functools.partial(fit_model, attack.name, fold),
        )
        for fold in folds_to_fit(attack, cross_fit="holdout" in run.table.sizes or spec.compares_splits)
    }

    async def fitted() -> FittedAttack:
        by_fold = dict(zip(models, await together(models.values()), strict=True))
        run.attacking.advance()
        return FittedAttack.of(attack, by_fold)

    return FitStep(key_of([model.key for model in models.values()]), Step(fitted))


def fit_model(attack: str, fold: Fold, sample: TrainingSample) -> AttackModel:
    """Fit one attack model. It runs on a worker."""
    return sample.fit_model(ATTACKS[attack], fold)


async def _fit_at_once(context: AttackContext, attack: Attack) -> FittedAttack:
    view = context.view(())
    nobody = view(context.run.table.read("train", 0, 0, view.names))
    return TrainingSample.of(context, nobody, None).fit(attack)


async def _hiding(fitted: Step[FittedAttack], hidden: Iterable[str]) -> FittedAttack:
    return (await fitted).hiding(hidden)


async def read_training_sample(
    context: AttackContext, size: int, attack_set: AttackSetParts
) -> Shared[TrainingSample]:
    """Read about `size` records with their answers, and the model's confusion matrix, in one pass."""
    run, view = context.run, context.view(columns_to_read(context.scenario))
    share, seed = size / run.table.sizes["train"], context.audit.spec.seed
    shared = run.table.share(context.reader(view, with_observed=True))
    parts: list[_SampledShard] = []

    async def read(written: Node[Mapping[Shard, Location | None]]) -> None:
        what, files = f"the sample of {context}", (await written).items()
        units = (_SampleUnit(what, shard, share=share, seed=seed, attack_set=file) for shard, file in files)
        await run.table.over_shards(
            run.executor, "sample", shared, sample_shard, units, view.names, parts.append
        )

    await together(Step(read, written) for written in attack_set)
    parts.sort(key=lambda part: part.start)
    records = view(Records.concat([part.records for part in parts]))
    records = records.with_answers(
        LoggedAnswers.concat([part.logged for part in parts]), context.full_log.errors
    )
    if inferred := [part.inferred for part in parts if part.inferred is not None]:
        records = replace(records, known=replace(records.known, inferred=np.concatenate(inferred)))
    counts = [part.confusion for part in parts if part.confusion is not None]
    matrix = normalised(np.sum(counts, axis=0)) if counts else None
    return Shared.of(TrainingSample.of(context, records, matrix))


@dataclass(frozen=True, kw_only=True)
class _SampleUnit(ShardUnit):
    share: float
    seed: int
    attack_set: Location | None


@dataclass(frozen=True)
class _SampledShard:
    start: int
    records: Records
    logged: LoggedAnswers
    inferred: Ints | None
    confusion: Floats | None
    """A classifier's."""


def sample_shard(reader: ShardReader, unit: _SampleUnit, records: Records) -> _SampledShard:
    """Pick a shard's part of the sample, and count the model's right and wrong answers on all of it."""
    view, logged = reader.view, reader.answers(unit.shard)
    known = replace(view, known=(), people=None)(records).with_answers(logged, reader.errors).known
    sampled = logged.take(np.flatnonzero(in_sample(logged.rows, unit.share, unit.seed)))
    said = logged.real.predicted() if logged.real else None
    return _SampledShard(
        unit.shard.start,
        records.take(sampled.rows - unit.shard.start),
        sampled,
        None
        if unit.attack_set is None
        else read_attack_set(unit.attack_set, sampled.rows, view.secret.values),
        None if said is None else confusion(known.labels, said, known.n_classes),
    )
