"""The reducer task: guess one shard with every attack, write the guesses, and count them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attrisk.arrays import Ints
from attrisk.attacks.cases import cases
from attrisk.attacks.preparing import Prepared
from attrisk.data.table import in_sample
from attrisk.jobs.attacking.kept import take
from attrisk.jobs.attacking.shards import Logs, Shard
from attrisk.locations import Location
from attrisk.queries.log_files import Block
from attrisk.scoring.counts import Counts
from attrisk.scoring.outcomes import Layout, Outcomes
from attrisk.scoring.risk import risk_table
from attrisk.store import tables
from attrisk.store.folder import ATTEMPTS


@dataclass(frozen=True)
class Guessing:
    """What all shards of one scenario share."""

    model: str
    sensitive: str
    unknown: tuple[str, ...]
    layout: Layout
    logs: Logs
    attacks: Mapping[str, Prepared]
    seed: int
    kept_share: float
    """The share of training records whose outcomes come back whole, for what counts cannot tell."""


@dataclass(frozen=True)
class Guessed:
    """A shard's result. Its files are attempts until the driver moves them into place."""

    block: Block
    counts: Counts
    guesses: Location
    attack_set: Location | None
    kept: Outcomes | None
    risk: pd.DataFrame | None


def guess_shard(shared: Guessing, shard: Shard) -> Guessed:
    split = shard.block.split
    logged = shared.logs.read(shard.block)
    people = shard.people.answered(logged)
    victims, rows = people.victims, people.rows
    case, only = (None, None) if victims.tallies is None else cases(victims)
    guesses = {name: attack.guess(victims, rows, split) for name, attack in shared.attacks.items()}
    apart = {name: attack.guess_apart(victims, rows, split) for name, attack in shared.attacks.items()}
    outcomes = Outcomes(
        rows,
        people.truth,
        victims.labels,
        guesses,
        {name: found.values for name, found in apart.items() if found is not None},
        people.groups,
        None if logged.answers is None else logged.answers.labels == victims.labels,
        case,
        only,
    )
    is_main = split == "train" and not shared.unknown
    keeps = split == "train" and shared.kept_share > 0
    return Guessed(
        shard.block,
        Counts.of(outcomes, shared.layout),
        _write_guesses(shared, split, outcomes),
        _write_attack_set(shared, rows, only)
        if is_main and only is not None and "lomia" in guesses
        else None,
        take(outcomes, np.flatnonzero(in_sample(rows, shared.kept_share, shared.seed))) if keeps else None,
        risk_table(outcomes) if is_main else None,
    )


def _write_guesses(shared: Guessing, split: str, outcomes: Outcomes) -> Location:
    common: dict[str, tables.Cells] = {
        "model": shared.model,
        "sensitive": shared.sensitive,
        "unknown": "+".join(shared.unknown),
        "split": split,
        "row": outcomes.rows,
        "case": np.zeros(len(outcomes), np.int8) if outcomes.cases is None else outcomes.cases,
    }
    parts = (
        {**common, "attack": name, "guess": (guessed.values, shared.layout.values), "score": guessed.score}
        for name, guessed in outcomes.guesses.items()
    )
    return tables.write_attempt(shared.logs.folder / ATTEMPTS, tables.GUESS_COLUMNS, parts)


def _write_attack_set(shared: Guessing, rows: Ints, only: Ints) -> Location:
    inside = only >= 0
    part: dict[str, tables.Cells] = {
        "model": shared.model,
        "sensitive": shared.sensitive,
        "row": rows[inside],
        "value": (only[inside], shared.layout.values),
    }
    return tables.write_attempt(shared.logs.folder / ATTEMPTS, tables.ATTACK_SET_COLUMNS, [part])
