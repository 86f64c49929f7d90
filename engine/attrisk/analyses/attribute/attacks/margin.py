"""margin: guess the value that puts a person nearest the place where the model pins its members.

That place is found among the answers for all candidates, so it takes nobody's true value.
"""

from dataclasses import dataclass

import numpy as np

from attrisk.analyses.attribute.attacks.declaration import Attack, Capability, Role
from attrisk.core.arrays import Floats, Ints
from attrisk.learners.known import AuxiliaryKnowledge, KnownRecords
from attrisk.models.pinning import Pin, log_odds


def _positions(records: KnownRecords) -> tuple[Floats, Ints]:
    """Place each (record, candidate), and group the records: each class has its own pin, a regressor one."""
    assert records.tallies is not None
    scores = records.tallies.scores
    if records.amounts is None:
        return log_odds(scores, records.labels), records.labels
    return np.abs(scores[..., 0] - records.amounts[:, None]), np.zeros_like(records.labels)


@dataclass(frozen=True)
class Margin:
    """The attack model."""

    pins: Floats
    """Each group's place and width."""

    def decision_function(self, records: KnownRecords) -> Floats:
        """Score by the logarithm of the distance, so that a lead is largest for a hit beside a miss."""
        positions, groups = _positions(records)
        places, widths = self.pins[groups].T[..., None]
        return records.by_value(-np.log1p(np.abs(positions - places) / widths))


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> Margin:
    """Find the pins. Repeated answers count a little, since rounding makes the pinned ones equal."""
    positions, groups = _positions(records)
    pins = (Pin.among(positions[groups == group], repeats=0.5) for group in range(records.n_classes))
    return Margin(np.array([(pin.place, pin.width) for pin in pins], float))


MARGIN = Attack(
    name="margin",
    description="Tries each value, and picks the one that puts the answer nearest the margin on which the "
    "model pins its members.",
    role=Role.EXPOSURE,
    fit=fit,
    needs={Capability.LABELS, Capability.SCORES},
    learns=True,
    needs_pinning=True,
)
