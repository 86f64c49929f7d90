"""Stage 5: guess every record with every attack, shard by shard, and count the guesses."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attrisk.arrays import Ints
from attrisk.attacks.shared.fitting import FittedAttack
from attrisk.attacks.shared.interface import cases
from attrisk.data.table import in_sample
from attrisk.formats import tables
from attrisk.locations import Location
from attrisk.pipeline.records import LogReader, ShardRecords
from attrisk.queries.log import Shard
from attrisk.scoring.counts import Codebook, Counts, Outcomes, take_outcomes
from attrisk.scoring.risk import risk_table
from attrisk.store.run_folder import ATTEMPTS


@dataclass(frozen=True)
class Guessing:
    """What all shards of one scenario share."""

    model: str
    sensitive: str
    unknown: tuple[str, ...]
    codebook: Codebook
    logs: LogReader
    attacks: Mapping[str, FittedAttack]
    seed: int
    kept_share: float
    """The share of training records whose outcomes come back whole, for what counts cannot tell."""


@dataclass(frozen=True)
class Guessed:
    """A shard's result. Its files are attempts until the driver moves them into place."""

    shard: Shard
    counts: Counts
    guesses: Location
    attack_set: Location | None
    kept: Outcomes | None
    risk: pd.DataFrame | None


def guess_shard(shared: Guessing, shard: ShardRecords) -> Guessed:
    split = shard.shard.split
    logged = shared.logs.read(shard.shard)
    audited = shard.audited.answered(logged)
    known, rows = audited.known, audited.rows
    case, only = (None, None) if known.tallies is None else cases(known)
    guesses = {name: attack.guess(known, rows, split) for name, attack in shared.attacks.items()}
    out_of_fold = {
        name: attack.guess_out_of_fold(known, rows, split) for name, attack in shared.attacks.items()
    }
    outcomes = Outcomes(
        rows,
        audited.truth,
        known.labels,
        guesses,
        {name: found.values for name, found in out_of_fold.items() if found is not None},
        audited.groups,
        None if logged.answers is None else logged.answers.labels == known.labels,
        case,
        only,
    )
    is_main = split == "train" and not shared.unknown
    keeps = split == "train" and shared.kept_share > 0
    return Guessed(
        shard.shard,
        Counts.of(outcomes, shared.codebook),
        _write_guesses(shared, split, outcomes),
        _write_attack_set(shared, rows, only)
        if is_main and only is not None and "lomia" in guesses
        else None,
        take_outcomes(outcomes, np.flatnonzero(in_sample(rows, shared.kept_share, shared.seed)))
        if keeps
        else None,
        risk_table(outcomes) if is_main else None,
    )


def _write_guesses(shared: Guessing, split: str, outcomes: Outcomes) -> Location:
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


def _write_attack_set(shared: Guessing, rows: Ints, only: Ints) -> Location:
    inside = only >= 0
    part: dict[str, tables.ColumnData] = {
        "model": shared.model,
        "sensitive": shared.sensitive,
        "row": rows[inside],
        "value": (only[inside], shared.codebook.values),
    }
    return tables.write_attempt(shared.logs.folder / ATTEMPTS, tables.ATTACK_SET_COLUMNS, [part])
