"""Whether the proof of a recipe accepts honest trainings, and refuses those with a hidden step.

The trainings are drawn over all libraries, with the seeds from 0. The proof's thresholds were chosen on the
seeds from 10,000.
"""

from collections import Counter
from collections.abc import Iterable

from threadpoolctl import threadpool_limits

import attrisk
from benchmarks.support import Figure, at_least
from tests.references.trainings import HIDDEN, HONEST, Training, draw

TRAININGS = 200


def proof_of(training: Training) -> str:
    """Give `equal`, `alike` or `none`. A model that the preflight refuses is not proven either."""
    try:
        return training.audit().summary.recipes[0].proof
    except attrisk.InputError:
        return "refused"


def measure(scale: float) -> Iterable[Figure]:
    seeds = range(max(int(TRAININGS * scale), 10))
    with threadpool_limits(1):
        honest = Counter(proof_of(draw(seed, HONEST)) for seed in seeds)
        hidden = Counter((one.is_material(), proof_of(one)) for one in (draw(seed, HIDDEN) for seed in seeds))
    count = f"of {len(seeds)}"
    yield Figure(
        "honest trainings: proven", honest["equal"] + honest["alike"], at_least(0.95 * len(seeds)), count
    )
    yield Figure("honest trainings: proven by equal answers", honest["equal"], unit=count)
    for is_material, title in ((True, "a hidden step that matters"), (False, "a hidden step that does not")):
        total = sum(number for (matters, _), number in hidden.items() if matters == is_material)
        unproven = hidden[is_material, "none"] + hidden[is_material, "refused"]
        target = at_least(0.95 * total) if is_material else None
        yield Figure(f"{title}: not proven", unproven, target, f"of {total}")
        yield Figure(f"{title}: of those, refused by the preflight", hidden[is_material, "refused"])
