"""For a model that does not list its categories, find the spelling that it was trained on by trying each."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from attrisk.data.table import Column, Records, Table
from attrisk.errors import AttriskError
from attrisk.targets.adapter import Feature
from attrisk.targets.bound import BoundTarget
from attrisk.targets.feeds import FILLERS, NA_WORDS, Spelling, spells_numbers
from attrisk.targets.sampling import with_blanks


def spellings_for(columns: Sequence[Column], features: Sequence[Feature]) -> list[Spelling]:
    """The spellings that would feed these columns differently, the plainest first. Most tables have one."""
    unlisted = [pair for pair in zip(columns, features, strict=True) if _is_unlisted_text(*pair)]
    paddings, readings = [False], [False]
    blanks: list[str | None] = [None]
    if any(column.written for column, _ in unlisted):
        paddings.append(True)
    if any(column.missing_written for column, _ in unlisted):
        blanks.append("?")
    if any(column.has_missing and feature.takes == "text" for column, feature in unlisted):
        blanks.extend(FILLERS[1:])
    if any(not NA_WORDS.isdisjoint(column.values) or spells_numbers(column) for column, _ in unlisted):
        readings.append(True)
    return list(itertools.starmap(Spelling, itertools.product(paddings, blanks, readings)))


def _is_unlisted_text(column: Column, feature: Feature) -> bool:
    is_text = feature.takes == "text" or (feature.takes == "any" and column.kind == "text")
    return is_text and feature.categories is None


def best_spelt(
    spellings: Sequence[Spelling],
    spelt: Callable[[Spelling], BoundTarget],
    table: Table,
    probe: Records | None,
) -> tuple[Spelling, BoundTarget]:
    """A model fits its training records best when they are spelt as they were in training."""
    if len(spellings) == 1 or probe is None:
        return spellings[0], spelt(spellings[0])
    targets, failures = {}, []
    for spelling in spellings:
        try:
            targets[spelling] = spelt(spelling)
        except AttriskError as error:
            failures.append(error)
    if not targets:
        raise failures[0]
    first = next(iter(targets.values()))
    blanks = with_blanks(table, first.inputs, list(probe.columns), first.label, len(probe) // 2)
    # A model may fail on blanks however they are spelt. Whether the audit needs them is for preflight to say.
    for records in (Records.concat([probe, blanks]), probe):
        losses = {spelling: _loss(target, records) for spelling, target in targets.items()}
        best = min(losses, key=losses.__getitem__)
        if np.isfinite(losses[best]):
            break
    return best, targets[best]


def _loss(target: BoundTarget, records: Records) -> float:
    """The Brier score, or infinity if the model rejects the records."""
    try:
        scores = target.ask(records).scores(len(target.classes))
    except AttriskError:
        return np.inf
    truth = np.eye(len(target.classes))[target.true_labels(records)]
    return round(float(np.square(scores - truth).sum()), 6)
