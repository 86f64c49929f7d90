"""Prepare a scenario's attacks on the sample, one task for each."""

from collections.abc import Sequence
from dataclasses import dataclass

from attrisk.attacks.attack import Background
from attrisk.attacks.preparing import Prepared, prepare
from attrisk.attacks.table import ATTACKS
from attrisk.jobs.attacking.shards import People
from attrisk.report.progress import Advance
from attrisk.runtime.executor import Executor


@dataclass(frozen=True)
class Lesson:
    """All that any attack may learn from. `prepare` keeps from each what it is not granted."""

    sample: People
    background: Background
    cross_fit: bool = False

    def prepare(self, name: str) -> Prepared:
        people = self.sample
        return prepare(
            ATTACKS[name],
            people.victims,
            people.rows,
            self.background,
            people.truth,
            cross_fit=self.cross_fit,
            most=len(people.rows),
        )


def prepare_attacks(
    names: Sequence[str], lesson: Lesson, executor: Executor, advance: Advance
) -> dict[str, Prepared]:
    prepared = {name: lesson.prepare(name) for name in names if not ATTACKS[name].learns}
    for learnt in executor.as_tasks(lesson, Lesson.prepare, [name for name in names if name not in prepared]):
        prepared[learnt.attack.name] = learnt
        advance(1)
    return prepared
