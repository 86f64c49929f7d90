"""Checks on a sample, before any fan-out. A misfed model ignores the secret, which looks like no leak."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attrisk.data.secret import Secret
from attrisk.data.table import Records, Table
from attrisk.errors import InputError, listing
from attrisk.targets.bound import BoundTarget
from attrisk.targets.categories import check_categories
from attrisk.targets.failures import Doubts, about, told_of
from attrisk.targets.model import Model
from attrisk.targets.overlap import copied_share
from attrisk.targets.plausibility import Fit
from attrisk.targets.ranges import fits_better_scaled, out_of_range
from attrisk.targets.reactions import check_reactions, naming_blanks
from attrisk.targets.sampling import draw, pool_of, with_blanks
from attrisk.targets.target import Target

_LOCAL_SAMPLE, _REMOTE_SAMPLE = 1_000, 150
_FEED_ADVICE = "Give the columns in the order and form of training, or a Pipeline that scales and encodes."


@dataclass(frozen=True)
class Preflight:
    """What the checks measured."""

    accuracy: float
    """On a sample of the training split."""
    warnings: tuple[str, ...]
    seconds_per_query: float


def preflight(target: Target, table: Table, secrets: Sequence[Secret]) -> Preflight:
    """Raises `InputError` if an audit of this target could not be trusted."""
    assert isinstance(target, BoundTarget)
    doubts = Doubts(target.model.spec.waive, [*target.model.warnings, *_assumptions(target.model)])
    taken = [secret for secret in secrets if set(secret.columns) <= set(target.inputs)]
    with about(target.name):
        pool = _queried(pool_of(table, target.inputs, target.label), taken, secrets)
        if len(pool) == 0:
            raise InputError(f"No training record has both a sensitive value and a label ({target.label!r}).")
        check_categories(target, table, pool, taken, doubts)
        sample = draw(pool, _REMOTE_SAMPLE if target.is_remote else _LOCAL_SAMPLE)
        blanks = with_blanks(table, target.inputs, list(pool.columns), target.label, 2)
        blanks = _queried(blanks, taken, secrets)
        with naming_blanks(target, sample, blanks):
            start = time.perf_counter()
            fit = Fit(target.ask(sample), target.true_labels(sample), len(target.classes))
            seconds = time.perf_counter() - start
            _check_ranges(out_of_range(target.feeds, pool, table), fit, doubts)
            _check_accuracy(target, fit, doubts)
            overhead = check_reactions(target, sample, fit, blanks, taken, doubts)
        if not fit.is_skilled and fits_better_scaled(target, sample, fit):
            problem = "It predicts the training records clearly better when their numbers are scaled."
            doubts.refuse("range", problem, _FEED_ADVICE)
    warnings = [told_of(target.name, warning) for warning in doubts.warnings]
    warnings += _check_overlap(target, table)
    if not target.is_remote:
        # Work units are large, so a call's fixed cost vanishes.
        seconds = max(seconds - overhead, seconds / 10)
    return Preflight(fit.accuracy, tuple(warnings), seconds / len(sample))


def _assumptions(model: Model) -> list[str]:
    if model.adapter.features is None or model.input_names is not None or model.spec.inputs is not None:
        return []
    return ["It does not name its inputs, so it gets the table's columns in order. `inputs` sets another."]


def _queried(records: Records, taken: Sequence[Secret], secrets: Sequence[Secret]) -> Records:
    """Leave out the records that lack every secret, since the audit never asks about them."""
    if not taken or len(taken) < len(secrets):
        return records
    return records.take(np.logical_or.reduce([secret.truth(records) >= 0 for secret in taken]))


def _check_ranges(missed: dict[str, float], fit: Fit, doubts: Doubts) -> None:
    if not missed:
        return
    problem = f"The values of {listing(missed)} are out of the range that it was trained on."
    worst = max(missed.values())
    if worst == 1 or (not fit.is_skilled and (worst > 0.5 or len(missed) > 1)):
        doubts.refuse("range", f"{problem} Were they scaled?", _FEED_ADVICE)
    elif worst > 0.5:
        doubts.warn(f"{problem} If they were scaled for training, the audit understates the leak.")


def _check_accuracy(target: BoundTarget, fit: Fit, doubts: Doubts) -> None:
    accuracy = f"Its accuracy on the training records is {fit.accuracy:.0%}"
    baseline = f"always saying the commonest label gives {fit.baseline:.0%}"
    is_calibrated = not target.model.adapter.is_overconfident
    is_too_sure = is_calibrated and fit.is_overconfident
    if (order := fit.better_order()) is not None:
        names = listing([target.classes[place] for place in order], 12)
        fix = f"Its classes seem to stand for [{names}]: list them under `classes`, and check `inputs`."
        doubts.refuse("accuracy", f"{accuracy}, worse than chance or than with its classes reordered.", fix)
    elif fit.is_stuck:
        doubts.refuse("accuracy", f"{accuracy}, and it gives every record the same answer.", _FEED_ADVICE)
    elif is_too_sure and not fit.is_skilled:
        problem = f"{accuracy}, near chance ({baseline}), although it is {fit.confidence:.0%} sure."
        doubts.refuse("accuracy", problem, _FEED_ADVICE)
    elif is_calibrated and not fit.is_skilled and fit.is_unfounded:
        problem = f"{accuracy}, near chance ({baseline}), and its scores bear no relation to the labels."
        doubts.refuse("accuracy", problem, _FEED_ADVICE)
    elif is_too_sure:
        doubts.warn(
            f"{accuracy}, although it is {fit.confidence:.0%} sure. Are these the records that it was "
            "trained on, in the same form?"
        )
    elif fit.accuracy <= fit.baseline + fit.margin / 3:
        doubts.warn(f"{accuracy}, and {baseline}. If it should do better, it is not fed as it was trained.")


def _check_overlap(target: BoundTarget, table: Table) -> list[str]:
    if "holdout" not in table.sizes:
        return []
    share = copied_share(table, [*target.inputs, target.label])
    doubts = Doubts(target.model.spec.waive)
    problem = (
        f"The holdout overlaps the training split: {share:.0%} or more of its records are copies, "
        "beyond what chance explains. That hides memorisation."
    )
    if share >= 0.5:
        advice = "Give records that the model never saw, or no holdout."
        doubts.refuse("overlap", problem.replace("100% or more", "100%"), advice)
    elif share > 0:
        doubts.warn(problem.replace(" 0% or more", " some"))
    return doubts.warnings
