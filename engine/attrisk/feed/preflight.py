"""Run the preflight: check on a sample, before the audit's queries, that a model is fed rightly.

A misfed model ignores the secret, which looks like no leak.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from attrisk.core.arrays import Floats
from attrisk.core.errors import InputError, listing
from attrisk.data.column import Column
from attrisk.data.people import Copies, PersonKey, shared_people
from attrisk.data.records import Records
from attrisk.data.sampling import labelled_records, records_with_blanks, shuffled_sample
from attrisk.data.secret import Secret, with_any_value
from attrisk.data.table import Table
from attrisk.feed.input_checks import (
    check_categories,
    check_column_order,
    check_shifted_codes,
    check_value_labels,
    explain_indifference,
    fits_better_scaled,
    indifference,
    naming_value_labels,
    out_of_range,
)
from attrisk.feed.proof import prove_feed
from attrisk.feed.sample_fit import FEED_ADVICE, SampleFit, measure_fit
from attrisk.feed.target import Target
from attrisk.formats.summary import Doubt, Feed
from attrisk.models.adapter import parts_of
from attrisk.models.answers import TOLERANCE, Answers, NumericAnswers
from attrisk.models.diagnostics import Diagnostics, ModelError, naming_model, with_model_name
from attrisk.models.pinning import Pin, log_odds
from attrisk.policy.doubts import DOUBTS, doubt, sentences

_LOCAL_SAMPLE, _REMOTE_SAMPLE = 1_000, 150
_PINNED_FROM = 20  # standard errors; a network that saturates reaches 14
_BY_PERSON = "Split the table by person and retrain, or remove `data.person` if that column names no people."
_REFUSED, _DOUBTED = 0.5, 0.1  # shares of the holdout that are copies


@dataclass(frozen=True)
class Preflight:
    """What the checks measured."""

    warnings: tuple[str, ...]
    seconds_per_query: float
    feed: Feed
    doubts: tuple[Doubt, ...]
    """The signs of a wrong feed or task that no proof has settled."""
    overlaps: tuple[Doubt, ...]
    """What the holdout shares with the training split, if that is enough to hide memorisation."""
    needed: Sequence[Secret] = ()
    """It was checked only on the records that have a value of one of these, if there are any."""
    is_pinned: bool = False
    """Whether its members' answers crowd in a narrow place, as on a support vector machine's margin."""
    ignored: Sequence[str] = ()
    """The secrets that it takes, and that changed none of its answers."""


def preflight(
    target: Target,
    table: Table,
    secrets: Sequence[Secret],
    person: PersonKey | None = None,
    *,
    asks_about_all: bool = False,
    is_our_fit: bool = False,
) -> Preflight:
    """Check a target on a sample, and raise `InputError` if an audit of it could not be trusted.

    Records that lack every secret are left out, unless the audit `asks_about_all`, as membership does.
    A model that `is_our_fit` is known to be fed as it was trained, however odd its answers.
    """
    found = target.diagnostics
    diagnostics = Diagnostics(found.waived, [*target.model.warnings, *found.warnings], list(found.doubts))
    names = [*target.inputs, *filter(None, [target.weight]), *(target.saved.names if target.saved else ())]
    taken = [secret for secret in secrets if set(secret.columns) <= set(target.inputs)]
    needed = () if asks_about_all or len(taken) < len(secrets) else taken
    with naming_model(target.name), naming_value_labels(table, target.inputs):
        pool = with_any_value(labelled_records(table, names, target.label), needed)
        if len(pool) == 0:
            raise InputError(f"No training record has both a sensitive value and a label ({target.label!r}).")
        check_categories(target, table, pool, taken, diagnostics)
        sample = shuffled_sample(pool, _REMOTE_SAMPLE if target.is_remote else _LOCAL_SAMPLE)
        blanks = records_with_blanks(table, target.inputs, list(pool.columns), target.label, 2)
        blanks = with_any_value(blanks, needed)
        with _naming_blanks(target, sample, blanks):
            start = time.perf_counter()
            fit = measure_fit(target, sample)
            seconds = time.perf_counter() - start
            feed = prove_feed(target, table, pool)
            _check_ranges(out_of_range(target.converters, pool), fit, diagnostics)
            if feed.proof != "saved-answers":
                check_column_order(fit, diagnostics)
                check_value_labels(fit, table, diagnostics)
                for secret in taken:
                    check_shifted_codes(fit, secret, diagnostics)
            if not is_our_fit:
                with _naming_codes(fit, taken):
                    fit.check(diagnostics)
            overhead, ignored = _check_invariance(fit, blanks, taken, diagnostics)
        if not fit.is_skilled and fits_better_scaled(fit):
            problem = "It predicts the training records clearly better when their numbers are scaled."
            diagnostics.refuse("range", problem, FEED_ADVICE)
        is_pinned = target.has_scores and _is_pinned(fit)
    warnings = [with_model_name(target.name, warning) for warning in diagnostics.warnings]
    overlaps = check_overlap(target, table, person) if "holdout" in table.sizes else Diagnostics()
    warnings += overlaps.warnings
    if not target.is_remote:
        # Work units are large, so a call's fixed cost vanishes.
        seconds = max(seconds - overhead, seconds / 10)
    doubts = tuple(one for one in diagnostics.doubts if feed.proof not in DOUBTS[one.code].settled_by)
    feed = feed.model_copy(update={"doubts": sentences(doubts)})
    return Preflight(
        tuple(warnings),
        seconds / len(sample),
        feed,
        doubts,
        tuple(overlaps.doubts),
        needed,
        is_pinned,
        ignored,
    )


def _is_pinned(fit: SampleFit) -> bool:
    """Tell whether it has support vectors, or its members' answers crowd where made-up people's do not."""
    task, sample = fit.task, fit.sample
    parts = parts_of(fit.target.model.adapter.fitted())
    # With more classes, a machine's scores are votes that hide its margins.
    if task.width <= 2 and any("support_vectors_" in getattr(part, "__dict__", ()) for part in parts):
        return True
    labels, amounts = task.of_labels(sample[fit.target.label]), task.numbers(sample[fit.target.label])

    def positions(answers: Answers, label: int) -> Floats:
        if isinstance(answers, NumericAnswers) and amounts is not None:
            return np.asarray(np.abs(answers.values - amounts))
        return log_odds(task.scores(answers), np.full(len(sample), label))

    groups = labels if amounts is None else np.zeros_like(labels)
    pins = {label: Pin.among(positions(fit.answers, label)[groups == label]) for label in np.unique(groups)}
    label, pin = max(pins.items(), key=lambda item: item[1].surprise)
    # A regressor that hits its members' labels has no margin, and the other attacks read it.
    if pin.surprise < _PINNED_FROM or (amounts is not None and pin.place < pin.width):
        return False
    mixed = {name: np.roll(sample[name], place + 1) for place, name in enumerate(fit.target.inputs)}
    others = fit.probe.ask(sample.replace(mixed), retries=False)
    members = pin.count(positions(fit.answers, label))
    return others is None or members > 2 * pin.count(positions(others, label))


def _check_ranges(missed: dict[str, float], fit: SampleFit, diagnostics: Diagnostics) -> None:
    if not missed:
        return
    problem = f"The values of {listing(missed)} are out of the range that it was trained on."
    worst = max(missed.values())
    if worst == 1 or (not fit.is_skilled and (worst > 0.5 or len(missed) > 1)):
        diagnostics.refuse("range", f"{problem} Were they scaled?", FEED_ADVICE)
    elif worst > 0.5:
        diagnostics.doubt("out-of-range", problem=problem)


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
def _naming_codes(fit: SampleFit, secrets: Sequence[Secret]) -> Iterator[None]:
    """Add to a refusal in this block that the model learnt a secret under other codes, if it did."""
    try:
        yield
    except InputError as error:
        found = (indifference(fit, secret) for secret in secrets)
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


def _check_invariance(
    fit: SampleFit, blanks: Records, secrets: Sequence[Secret], diagnostics: Diagnostics
) -> tuple[float, list[str]]:
    """Check that batching changes no answer and that the secret does. The `blanks` must merely be accepted.

    Returns a call's fixed cost in seconds, and the secrets that changed no answer.
    """
    target, sample, moved = fit.target, fit.sample, fit.probe.moved
    places = np.arange(min(len(sample), 20 if target.is_remote else 200))[::-1]
    few, original = sample.take(places), fit.answers.take(places)
    variants = [_put_back(few, secrets), *(_swapped(few, secret) for secret in secrets)]
    # One call for all of it, and not through a probe: a failure here is the model's, and ends the audit.
    together = target.query(Records.concat([*variants, blanks]))
    parts = np.arange(len(variants) * len(few)).reshape(len(variants), -1)
    by_batch, *by_secret = (moved(together.take(part), original) for part in parts)
    start = time.perf_counter()
    alone = target.query(sample.take(slice(1)))
    overhead = time.perf_counter() - start
    if (change := max(by_batch.max(), moved(alone, fit.answers.take(np.arange(1))).max())) > TOLERANCE:
        _explain_change(fit, float(change), diagnostics)
        return overhead, []
    ignored = [secret for secret, by_swap in zip(secrets, by_secret, strict=True) if not by_swap.any()]
    for secret in ignored:
        explain_indifference(fit, secret, diagnostics)
    return overhead, [secret.name for secret in ignored]


def _put_back(records: Records, secrets: Sequence[Secret]) -> Records:
    """Overwrite each record's secrets with the candidates that stand for their true values."""
    for secret in secrets:
        own = secret.candidate(records)
        columns = {n: np.where(own >= 0, values[own], records[n]) for n, values in secret.candidates.items()}
        records = records.replace(columns)
    return records


def _swapped(records: Records, secret: Secret) -> Records:
    """Give each record another candidate than its own, taking the others in turn."""
    count = len(secret.value_of)
    other = (secret.candidate(records) + 1 + np.arange(len(records)) % max(1, count - 1)) % count
    return records.replace({name: values[other] for name, values in secret.candidates.items()})


def _explain_change(fit: SampleFit, change: float, diagnostics: Diagnostics) -> None:
    again = fit.task.scores(fit.target.query(fit.sample))
    if np.abs(fit.scores - again).max() > TOLERANCE:
        diagnostics.warn(
            f"It answers differently each time: asked twice, {fit.describe_noise(again)}. "
            "An attacker who averages repeated queries learns more than this audit shows."
        )
    else:
        amount = f" (by up to {change:.2g})" * fit.task.has_scores
        diagnostics.refuse(
            "batching",
            f"Its answer to a record depends on the batch that the record is in{amount}.",
            "Fit its encoders and scalers once, on the training data, and switch off its training mode.",
        )


def check_overlap(target: Target, table: Table, person: PersonKey | None) -> Diagnostics:
    """Refuse a holdout that shares people or is mostly copies. The doubts are about the holdout alone."""
    diagnostics = Diagnostics(target.model.spec.waive)
    if person and (share := shared_people(table, person)):
        problem = (
            f"{max(share, 0.001):.1%} of the holdout's people are in the training split too, by their "
            f"{person.names[0]!r}. That hides memorisation."
        )
        diagnostics.refuse("overlap", problem, _BY_PERSON)
    elif share := Copies.of(table, [*target.inputs, target.label]).copied_share:
        amount = {"0%": "some", "100%": "100%"}.get(f"{share:.0%}", f"{share:.0%} or more")
        problem = (
            f"The holdout overlaps the training split: {amount} of its records are copies, "
            "beyond what chance explains. That hides memorisation."
        )
        if share >= _REFUSED:
            diagnostics.refuse("overlap", problem, "Give records that the model never saw, or no holdout.")
        else:
            diagnostics.warn(problem)
    if share >= _DOUBTED:
        diagnostics.doubts += [doubt("holdout-overlaps", problem=text) for text in diagnostics.warnings]
    return diagnostics
