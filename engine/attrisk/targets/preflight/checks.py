"""Run the preflight: check on a sample, before the audit's queries, that a model is fed rightly.

A misfed model ignores the secret, which looks like no leak.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from attrisk.data.column import Column
from attrisk.data.people import PersonKey
from attrisk.data.records import Records
from attrisk.data.sampling import labelled_records, records_with_blanks, shuffled_sample
from attrisk.data.secret import Secret
from attrisk.data.table import Table
from attrisk.errors import InputError, listing
from attrisk.formats.summary import Feed
from attrisk.targets.answers import ClassAnswers, NumericAnswers
from attrisk.targets.diagnostics import Diagnostics, ModelError, naming_model, with_model_name
from attrisk.targets.preflight.accuracy import SampleAccuracy
from attrisk.targets.preflight.column_order import check_column_order
from attrisk.targets.preflight.input_values import check_categories, fits_better_scaled, out_of_range
from attrisk.targets.preflight.invariance import check_invariance
from attrisk.targets.preflight.overlap import check_overlap
from attrisk.targets.preflight.proof import prove_feed
from attrisk.targets.preflight.residuals import SampleResiduals
from attrisk.targets.preflight.sample_fit import FEED_ADVICE, SampleFit
from attrisk.targets.preflight.secret_coding import check_shifted_codes, indifference
from attrisk.targets.regression import Regression
from attrisk.targets.target import Target

_LOCAL_SAMPLE, _REMOTE_SAMPLE = 1_000, 150


@dataclass(frozen=True)
class Preflight:
    """What the checks measured."""

    warnings: tuple[str, ...]
    seconds_per_query: float
    feed: Feed
    overlaps: tuple[str, ...]
    """What the holdout shares with the training split, if that is enough to hide memorisation."""


def preflight(
    target: Target,
    table: Table,
    secrets: Sequence[Secret],
    person: PersonKey | None = None,
    *,
    asks_about_all: bool = False,
) -> Preflight:
    """Check a target on a sample, and raise `InputError` if an audit of it could not be trusted.

    Records that lack every secret are left out, unless the audit `asks_about_all`, as membership does.
    """
    found = target.diagnostics
    diagnostics = Diagnostics(found.waived, [*target.model.warnings, *found.warnings], list(found.doubts))
    names = [*target.inputs, *(target.saved.names if target.saved else ())]
    taken = [secret for secret in secrets if set(secret.columns) <= set(target.inputs)]
    needed = () if asks_about_all or len(taken) < len(secrets) else taken
    with naming_model(target.name):
        pool = _with_any(labelled_records(table, names, target.label), needed)
        if len(pool) == 0:
            raise InputError(f"No training record has both a sensitive value and a label ({target.label!r}).")
        check_categories(target, table, pool, taken, diagnostics)
        sample = shuffled_sample(pool, _REMOTE_SAMPLE if target.is_remote else _LOCAL_SAMPLE)
        blanks = records_with_blanks(table, target.inputs, list(pool.columns), target.label, 2)
        blanks = _with_any(blanks, needed)
        with _naming_blanks(target, sample, blanks):
            start = time.perf_counter()
            fit = measure_fit(target, sample)
            seconds = time.perf_counter() - start
            feed = prove_feed(target, table, pool)
            # A model that is called as its owner calls it may be odd, but it is not misfed by us.
            doubt = diagnostics.doubt if feed.proof == "none" else diagnostics.warn
            _check_ranges(out_of_range(target.converters, pool), fit, diagnostics, doubt)
            if feed.proof != "saved-answers":
                check_column_order(target, sample, fit, diagnostics)
                for secret in taken:
                    check_shifted_codes(target, sample, secret, diagnostics)
            with _naming_codes(target, sample, taken):
                fit.check(diagnostics, doubt)
            overhead = check_invariance(target, sample, fit, blanks, taken, diagnostics)
        if not fit.is_skilled and fits_better_scaled(target, sample, fit):
            problem = "It predicts the training records clearly better when their numbers are scaled."
            diagnostics.refuse("range", problem, FEED_ADVICE)
    warnings = [with_model_name(target.name, warning) for warning in diagnostics.warnings]
    overlaps = check_overlap(target, table, person) if "holdout" in table.sizes else Diagnostics()
    warnings += overlaps.warnings
    if not target.is_remote:
        # Work units are large, so a call's fixed cost vanishes.
        seconds = max(seconds - overhead, seconds / 10)
    doubts = [*([] if feed.proof == "saved-answers" else diagnostics.doubts), *found.doubts_of_task]
    feed = feed.model_copy(update={"doubts": tuple(dict.fromkeys(doubts))})
    return Preflight(tuple(warnings), seconds / len(sample), feed, tuple(overlaps.doubts))


def measure_fit(target: Target, sample: Records) -> SampleFit:
    """Query a model about some labelled records, and set its answers against their labels."""
    task, answers, labels = target.task, target.query(sample), sample[target.label]
    tables = task.scores(answers), task.true_scores(labels)
    if isinstance(task, Regression):
        assert isinstance(answers, NumericAnswers)
        return SampleResiduals(*tables, answers.values, task.numbers(labels), task)
    assert isinstance(answers, ClassAnswers)
    is_calibrated = not target.model.adapter.is_overconfident
    return SampleAccuracy(*tables, answers, task.of_labels(labels), task.names, is_calibrated)


def _with_any(records: Records, secrets: Sequence[Secret]) -> Records:
    """Keep the records that have a value of some of these secrets; all, if there are no secrets."""
    if not secrets:
        return records
    return records.take(np.logical_or.reduce([secret.truth(records) >= 0 for secret in secrets]))


def _check_ranges(
    missed: dict[str, float], fit: SampleFit, diagnostics: Diagnostics, doubt: Callable[[str], None]
) -> None:
    if not missed:
        return
    problem = f"The values of {listing(missed)} are out of the range that it was trained on."
    worst = max(missed.values())
    if worst == 1 or (not fit.is_skilled and (worst > 0.5 or len(missed) > 1)):
        diagnostics.refuse("range", f"{problem} Were they scaled?", FEED_ADVICE)
    elif worst > 0.5:
        doubt(f"{problem} If they were scaled for training, the audit understates the leak.")


@contextlib.contextmanager
def _naming_blanks(target: Target, sample: Records, blanks: Records) -> Iterator[None]:
    """Name the column whose missing or infinite value makes the model fail, if it fails in this block."""
    try:
        yield
    except ModelError:
        columns = [converter.column for converter in target.converters]
        is_complete = np.logical_and.reduce(
            [column.present(sample[column.name]) & np.isfinite(sample[column.name]) for column in columns]
        )
        one = sample.take(np.flatnonzero(is_complete)[:1])
        if len(blanks) == 0 or len(one) == 0 or _fails(target, one):
            raise
        for column in columns:
            if column.first_infinite is not None and _fails(
                target, one.replace({column.name: np.array([np.inf])})
            ):
                raise InputError(_infinite(column)) from None
        names = [
            column.name
            for column in columns
            if not column.present(blanks[column.name]).all()
            and _fails(target, one.replace({column.name: np.full_like(one[column.name], column.blank)}))
        ]
        if not names:
            raise
        raise InputError(
            f"It cannot take a missing value in {listing(names)}, and the table or its holdout has some.\n"
            "Fill them in as for training, or leave those records out."
        ) from None


@contextlib.contextmanager
def _naming_codes(target: Target, sample: Records, secrets: Sequence[Secret]) -> Iterator[None]:
    """Add to a refusal in this block that the model learnt a secret under other codes, if it did."""
    try:
        yield
    except InputError as error:
        found = (indifference(target, sample, secret) for secret in secrets)
        if hint := next((one.problem for one in found if one and one.is_misfed), None):
            raise InputError(f"{error}\n{hint}.") from None
        raise


def _fails(target: Target, records: Records) -> bool:
    try:
        target.query(records)
    except ModelError:
        return True
    return False


def _infinite(column: Column) -> str:
    assert column.first_infinite is not None
    return (
        f"It cannot take an infinite number in {column.name!r}, and "
        f"{column.record(column.first_infinite)} has one.\n"
        "Replace it as for training, or add inf to data.missing."
    )
