"""Find known columns that give the sensitive value away by themselves, with no model involved."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attrisk import limits, seeds
from attrisk.arrays import Bools, Ints
from attrisk.data.people import PersonKey
from attrisk.data.sampling import Sample
from attrisk.data.secret import Secret
from attrisk.data.table import Table
from attrisk.proxies.column_screening import fine_codes
from attrisk.scoring.metrics import mcc_of_each_value, mcc_of_margins

_SAMPLE = 20_000
GIVES_AWAY = 0.8
"""The MCC from which some columns count as giving the secret away."""
LEAST_CHI_SQUARE = 20  # n x MCC squared; chance passes it once in 100,000 columns
_FEWEST_RIGHT = 5


@dataclass(frozen=True)
class GiveawayColumn:
    """How well a look-up on one known column tells whether a person holds a sensitive value."""

    column: str
    sensitive: str
    value: str | None
    """The value that is given away; None when they all are."""
    mcc: float
    accuracy: float

    @property
    def warning(self) -> str:
        what = repr(self.sensitive) if self.value is None else f"who has {self.value!r} in {self.sensitive!r}"
        return (
            f"The known column {self.column!r} gives away {what} by itself ({self.accuracy:.1%} right, MCC "
            f"{self.mcc:.2f}), so a high score need not come from the model. If an attacker would not know "
            "it, list it under the sensitive column's `linked`."
        )


def find_giveaways(
    table: Table, secret: Secret, known: Sequence[str], seed: int = 0, person: PersonKey | None = None
) -> tuple[GiveawayColumn, ...]:
    """Find the known columns that all but determine the secret or one of its values, the strongest first.

    Each half of a sample's people is guessed by a look-up built from the other half, so a column that merely
    tells people apart, such as an identifier, scores nothing.
    """
    sample = Sample.of(table, ["train"], _SAMPLE, seed)
    records = sample.records([*secret.columns, *(person.names if person else ())])
    truth = secret.truth(records)
    has_value = truth >= 0
    if not has_value.any():
        return ()
    people = person(records) if person else records.rows
    truth, half = truth[has_value], seeds.uniform(seed, "giveaways", people[has_value]) < 0.5
    found = []
    for name, values in sample.columns([name for name in known if name not in secret.columns]):
        codes = fine_codes(table.columns[name], values[has_value])
        found.append(_judge(name, secret, truth, _look_up(codes, truth, half, len(secret.values))))
    return tuple(sorted(filter(None, found), key=lambda giveaway: -giveaway.mcc))


def _look_up(codes: Ints, truth: Ints, half: Bools, values: int) -> Ints:
    """Guess the commonest value among the other half's records that have the same code."""
    codes = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    cells = (int(codes.max()) + 1) * 2 * values
    counts = np.bincount((codes * 2 + half) * values + truth, minlength=cells).reshape(-1, values)
    prior = np.bincount(truth, minlength=values) / (len(truth) + 1)  # under 1, so it only breaks ties
    return np.asarray((counts + prior).argmax(axis=1)[codes * 2 + ~half])


def _judge(name: str, secret: Secret, truth: Ints, guess: Ints) -> GiveawayColumn | None:
    n, values = len(truth), len(secret.values)
    holders, guessed, right = (
        np.bincount(part, minlength=values).astype(float) for part in (truth, guess, truth[truth == guess])
    )
    overall = float(np.nan_to_num(mcc_of_margins(right.sum(), holders, guessed)))
    enough = n * overall**2 >= LEAST_CHI_SQUARE and right.sum() - right.max() >= _FEWEST_RIGHT
    if overall >= GIVES_AWAY and enough:
        return GiveawayColumn(name, secret.name, None, overall, float(right.sum() / n))
    large = np.minimum(holders, n - holders) >= limits.SMALLEST_GROUP
    agreed = n - holders - guessed + 2 * right  # on whether a record holds the value
    by_value = np.nan_to_num(mcc_of_each_value(right, holders, guessed)) * large
    best = int(by_value.argmax())
    if by_value[best] < GIVES_AWAY:
        return None
    return GiveawayColumn(
        name, secret.name, secret.values[best], float(by_value[best]), float(agreed[best] / n)
    )
