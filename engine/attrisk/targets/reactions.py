"""What changes a model's answers. The secret should; the batch, the order and the hour should not."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from attrisk.arrays import Floats
from attrisk.data.secret import Secret
from attrisk.data.table import Records
from attrisk.errors import AttriskError
from attrisk.targets.bound import BoundTarget
from attrisk.targets.classes import scores_of
from attrisk.targets.failures import Doubts
from attrisk.targets.target import Answers

_TOLERANCE = 1e-4  # float32 arithmetic differs a little with the batch
_RESPELLINGS: dict[str, Callable[[str], str]] = {
    "with a space in front": " {}".format,
    "in lower case": str.lower,
    "in capitals": str.upper,
    "with a capital first": str.capitalize,
}


def check_reactions(
    target: BoundTarget,
    sample: Records,
    answers: Answers,
    blanks: Records,
    secrets: Sequence[Secret],
    doubts: Doubts,
) -> float:
    """`answers` are those on `sample`, and `blanks` must merely be accepted. Returns a call's fixed cost."""
    original = scores_of(answers, len(target.classes))
    places = np.arange(min(len(sample), 20 if target.is_remote else 200))[::-1]
    few = sample.take(places)
    swaps = [_swapped(few, secret) for secret in secrets]
    # One call for all of it: a pipeline's fixed cost is that of thousands of records.
    together = _scores(target, Records.concat([_put_back(few, secrets), *swaps, blanks]))
    start = time.perf_counter()
    alone = _scores(target, sample.take(slice(1)))
    overhead = time.perf_counter() - start
    change = max(np.abs(together[: len(few)] - original[places]).max(), np.abs(alone - original[:1]).max())
    if change > _TOLERANCE:
        _explain_change(target, sample, original, float(change), doubts)
        return overhead
    for index, secret in enumerate(secrets, 1):
        swapped = together[index * len(few) : (index + 1) * len(few)]
        if _are_equal(swapped, original[places]):
            _explain_indifference(target, sample, original, secret, doubts)
    return overhead


def _scores(target: BoundTarget, records: Records) -> Floats:
    return scores_of(target.ask(records), len(target.classes))


def _are_equal(first: Floats, second: Floats) -> bool:
    return bool(np.abs(first - second).max() <= 1e-7)


def _put_back(records: Records, secrets: Sequence[Secret]) -> Records:
    """Each record with its secrets overwritten by the candidates that stand for their true values."""
    for secret in secrets:
        own = secret.candidate(records)
        columns = {n: np.where(own >= 0, held[own], records[n]) for n, held in secret.candidates.items()}
        records = records.replace(columns)
    return records


def _swapped(records: Records, secret: Secret) -> Records:
    """Each record with another candidate than its own, taking the others in turn."""
    count = len(secret.value_of)
    other = (secret.candidate(records) + 1 + np.arange(len(records)) % max(1, count - 1)) % count
    return records.replace({name: held[other] for name, held in secret.candidates.items()})


def _explain_change(
    target: BoundTarget, sample: Records, first: Floats, change: float, doubts: Doubts
) -> None:
    second = _scores(target, sample)
    if np.abs(first - second).max() > _TOLERANCE:
        flipped = np.mean(first.argmax(axis=1) != second.argmax(axis=1))
        moved = f"its scores move by {np.abs(first - second).mean():.2g} on average, and " * target.has_scores
        doubts.warn(
            f"It answers differently each time: asked twice, {moved}{flipped:.1%} of its labels change. "
            "An attacker who averages repeated queries learns more than this audit shows."
        )
    else:
        amount = f" (by up to {change:.2g})" * target.has_scores
        doubts.refuse(
            "batching",
            f"Its answer to a record depends on the batch that the record is in{amount}.",
            "Fit its encoders and scalers once, on the training data, and switch off its training mode.",
        )


def _explain_indifference(
    target: BoundTarget, sample: Records, original: Floats, secret: Secret, doubts: Doubts
) -> None:
    size = 60 if target.is_remote else len(sample)
    sample, original = sample.take(slice(size)), original[:size]
    swapped = _swapped(sample, secret)
    if not _are_equal(_scores(target, swapped), original):
        return
    problem = f"Changing {secret.name!r} changed none of its answers to {len(sample):,} records"
    for how, respell in _RESPELLINGS.items():
        if _reacts_when(respell, target, sample, swapped, secret):
            fix = f"List the values as it was trained on them: `categories: {{{secret.name}: [...]}}`."
            doubts.refuse("categories", f"{problem}, but it does when the values are {how}.", fix)
            return
    doubts.warn(
        f"{problem}. Either it makes little or no use of that column, or it was trained on other values."
    )


def _reacts_when(
    respell: Callable[[str], str], target: BoundTarget, sample: Records, swapped: Records, secret: Secret
) -> bool:
    """Only a model that does not list its categories can have been given the wrong spelling."""
    feeds = list(target.feeds)
    place = target.inputs.index(secret.columns[0])
    feed = feeds[place]
    if feed.lookup is None or feed.lookup.dtype != object or feed.feature.categories is not None:
        return False
    values = [respell(value) if isinstance(value, str) else value for value in feed.lookup]
    if values[:-1] == list(feed.lookup[:-1]):
        return False
    feeds[place] = replace(feed, lookup=np.array(values, dtype=object))
    few = slice(10 if target.is_remote else len(sample))
    try:
        both = _scores(
            replace(target, feeds=tuple(feeds)), Records.concat([sample.take(few), swapped.take(few)])
        )
    except AttriskError:
        return False
    return not _are_equal(*np.split(both, 2))
