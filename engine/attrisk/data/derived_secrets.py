"""Secrets that are made from another: one that moves its linked columns, and whether it is blank."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from attrisk.arrays import Array, Floats
from attrisk.data.records import BLOCK_ROWS
from attrisk.data.sampling import Sample
from attrisk.data.secret import BlankSecret, LinkedSecret, Secret
from attrisk.data.table import Table

FEWEST_BLANKS = 30
BLANK_SUFFIX = " (blank)"
_PATTERNS_FOR_A_VALUE = 16
_PATTERNS_IN_ALL = 256


def with_linked(secret: Secret, linked: Sequence[str], table: Table) -> Secret:
    """Make a secret whose candidates also set the linked columns, to values that occur with its own.

    A value keeps all its patterns if they are few. Otherwise it keeps some that are spread evenly over its
    records, each with the share of the records that it stands for.
    """
    alone = secret.alone if isinstance(secret, LinkedSecret) else secret
    linked = tuple(dict.fromkeys([*secret.linked, *linked]))
    names = [*linked, *alone.columns]  # patterns are sorted by the first, which the model is known to take
    sample = Sample.of(table, ["train"], BLOCK_ROWS).records(names)
    frame, truth = pd.DataFrame(sample.columns), alone.truth(sample)
    most = int(np.clip(_PATTERNS_IN_ALL // len(secret.values), 2, _PATTERNS_FOR_A_VALUE))

    parts, value_of, prior = [], [], []
    for value, share in enumerate(alone.prior):
        holders = frame[truth == value]
        if holders.empty:  # too rare for the sample, so it borrows any record's linked values
            first = int(np.argmax(alone.value_of == value))
            holders = frame[:1].assign(**{name: encoded[first] for name, encoded in alone.candidates.items()})
        patterns, shares = _patterns(holders, most)
        parts.append(patterns)
        value_of += [value] * len(patterns)
        prior.append(shares * share)
    chosen = pd.concat(parts)
    candidates = {name: chosen[name].to_numpy(sample[name].dtype) for name in (*alone.columns, *linked)}
    return LinkedSecret(
        secret.name,
        secret.values,
        secret.positive,
        candidates,
        np.array(value_of),
        np.concatenate(prior),
        secret.edges,
        linked,
        alone=alone,
    )


def _patterns(holders: pd.DataFrame, most: int) -> tuple[pd.DataFrame, Floats]:
    counted = holders.groupby(list(holders), dropna=False).size()
    places, counts = np.arange(len(counted)), counted.to_numpy()
    if len(counted) > most:
        middles = (np.arange(most) + 0.5) / most * counts.sum()
        places, counts = np.unique(np.cumsum(counts).searchsorted(middles), return_counts=True)
    return counted.index.to_frame(index=False).iloc[places], counts / counts.sum()


def blank_secret(secret: Secret, table: Table) -> BlankSecret | None:
    """Make the secret "blank or not", if enough training records lack the value."""
    columns = tuple(table.columns[name].without_originals() for name in secret.columns)
    if not all(column.has_training_blanks for column in columns):
        return None
    candidates: dict[str, Array] = {}
    blanks = table.sizes["train"]
    for column in columns:
        encoded, counts = table.distinct(column.name, "train")
        counts = counts * ~column.present(encoded)
        candidates[column.name] = np.append(secret.candidates[column.name], encoded[counts.argmax()])
        blanks = min(blanks, int(counts.sum()))
    if blanks < FEWEST_BLANKS:
        return None
    share = blanks / table.sizes["train"]
    return BlankSecret(
        secret.name + BLANK_SUFFIX,
        ("given", "blank"),
        1,
        candidates,
        np.array([0] * len(secret.value_of) + [1]),
        np.append(secret.candidate_prior * (1 - share), share),
        given=secret,
        sources=columns,
    )
