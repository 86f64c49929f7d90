"""Check what changes a model's answers. The secret should; the batch, the order and the time should not."""

import time
from collections.abc import Sequence

import numpy as np

from attrisk.arrays import Floats
from attrisk.data.records import Records
from attrisk.data.secret import Secret
from attrisk.targets.diagnostics import Diagnostics
from attrisk.targets.preflight.sample_fit import SampleFit
from attrisk.targets.preflight.secret_coding import explain_indifference
from attrisk.targets.saved_answers import TOLERANCE
from attrisk.targets.target import Target


def check_invariance(
    target: Target,
    sample: Records,
    fit: SampleFit,
    blanks: Records,
    secrets: Sequence[Secret],
    diagnostics: Diagnostics,
) -> float:
    """Check that batching changes no answer and that the secret does. Returns a call's fixed cost in seconds.

    `fit` holds the answers to `sample`. The `blanks` must merely be accepted.
    """
    original = fit.scores
    places = np.arange(min(len(sample), 20 if target.is_remote else 200))[::-1]
    few = sample.take(places)
    swaps = [_swapped(few, secret) for secret in secrets]
    # One call for all of it: a pipeline's fixed cost is that of thousands of records.
    together = _scores(target, Records.concat([_put_back(few, secrets), *swaps, blanks]))
    start = time.perf_counter()
    alone = _scores(target, sample.take(slice(1)))
    overhead = time.perf_counter() - start
    change = max(np.abs(together[: len(few)] - original[places]).max(), np.abs(alone - original[:1]).max())
    if change > TOLERANCE:
        _explain_change(target, sample, fit, float(change), diagnostics)
        return overhead
    for index, secret in enumerate(secrets, 1):
        swapped = together[index * len(few) : (index + 1) * len(few)]
        if _are_equal(swapped, original[places]):
            explain_indifference(target, sample, fit, secret, diagnostics)
    return overhead


def _scores(target: Target, records: Records) -> Floats:
    return target.task.scores(target.query(records))


def _are_equal(first: Floats, second: Floats) -> bool:
    return bool(np.abs(first - second).max() <= 1e-7)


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


def _explain_change(
    target: Target, sample: Records, fit: SampleFit, change: float, diagnostics: Diagnostics
) -> None:
    again = _scores(target, sample)
    if np.abs(fit.scores - again).max() > TOLERANCE:
        diagnostics.warn(
            f"It answers differently each time: asked twice, {fit.describe_noise(again)}. "
            "An attacker who averages repeated queries learns more than this audit shows."
        )
    else:
        amount = f" (by up to {change:.2g})" * target.has_scores
        diagnostics.refuse(
            "batching",
            f"Its answer to a record depends on the batch that the record is in{amount}.",
            "Fit its encoders and scalers once, on the training data, and switch off its training mode.",
        )
