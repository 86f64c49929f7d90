"""Fit candidates on one table's training split, bind them to it, and examine them on its holdout."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from attrisk import seeds
from attrisk.arrays import Ints
from attrisk.data.people import PersonKey
from attrisk.data.records import BLOCK_ROWS, Records
from attrisk.data.sampling import Sample
from attrisk.pipeline.load import Inputs
from attrisk.runtime.executor import Executor
from attrisk.scoring.usefulness import FOLDS, Examination, Scorer
from attrisk.spec.model import ModelSpec
from attrisk.targets.adapter import Adapter
from attrisk.targets.answers import Answers, ClassAnswers
from attrisk.targets.binding import bind_as_trained
from attrisk.targets.classes import Classes
from attrisk.targets.diagnostics import ModelError
from attrisk.targets.loading import LoadedModel, wrap_model
from attrisk.targets.packing import Packed
from attrisk.targets.refitting import Refitter
from attrisk.targets.target import Target
from attrisk.targets.user_function import UserFunction
from attrisk.targets.vocabulary import Vocabulary
from attrisk.workflows.harden.candidates import Candidate
from attrisk.workflows.harden.recipes import Recipes, kept_converters

_MOST_EXAMINED = 100_000


@dataclass(frozen=True)
class Fitted:
    """A new model, or why there is none."""

    model: Any = None
    problem: str | None = None


@dataclass(frozen=True)
class Workbench:
    """A table with the original model bound to it. Candidates are fed just as the original is."""

    inputs: Inputs
    recipes: Recipes
    scorer: Scorer

    @property
    def original(self) -> Target:
        (target,) = self.inputs.targets.values()
        return target

    @functools.cached_property
    def training_records(self) -> Records:
        table, label = self.inputs.table, self.inputs.label
        return self._labelled(table.read_shards(table.blocks(["train"]), [*self.original.inputs, label]))

    def fit(
        self, candidates: Sequence[Candidate], executor: Executor, *, for_release: bool = False
    ) -> Iterator[tuple[Candidate, Fitted]]:
        """Fit some candidates at once, and yield each as it is done."""
        name, code = self.original.name, self.original.model.code
        units = (
            _Fit(place, one.name, Packed(name, code, self._refitter(one, for_release=for_release)))
            for place, one in enumerate(candidates)
        )
        shared = self.training_records, seeds.derive(self.inputs.spec.seed, "candidates")
        for place, fitted in executor.as_tasks(shared, _fit, units):
            yield candidates[place], fitted

    def _refitter(self, candidate: Candidate, *, for_release: bool) -> Refitter:
        original, spelling = self.original, self.recipes.spelling
        task = original.task
        if isinstance(task, Classes) and spelling and not candidate.trainer:
            task = replace(task, own=tuple(spelling[name] for name in task.names))
        recipe = self.recipes.of(candidate, original.converters, for_release=for_release)
        converters = kept_converters(original.converters, candidate)
        return Refitter(recipe, converters, task, self.inputs.table.columns[original.label])

    def target(self, candidate: Candidate, model: Any, name: str) -> Target:
        """Bind a candidate's model, which is in memory."""
        return self.bound(candidate, wrap_model(name, model, ModelSpec()))

    def bound(self, candidate: Candidate, model: LoadedModel) -> Target:
        entry = self._entry(candidate, model.adapter).model_copy(update={"path": model.spec.path})
        model = replace(model, spec=entry, code=self.original.model.code)
        converters = kept_converters(self.original.converters, candidate)
        return bind_as_trained(model, self.inputs.table, self.inputs.label, converters)

    def _entry(self, candidate: Candidate, adapter: Adapter) -> ModelSpec:
        """Say about a new model what a spec's `models` would."""
        original, task = self.original, self.original.task
        entry = original.model.spec
        recipe = self.recipes.of(candidate, original.converters, for_release=False)
        kept = tuple(name for name in original.inputs if name not in candidate.without)
        given = {
            "inputs": kept if entry.inputs or candidate.without or entry.saved_answers else None,
            "categories": {
                name: own for name, own in entry.categories.items() if name not in candidate.without
            },
            "task": entry.task if adapter.classes or adapter.is_regressor else _task_name(original),
            "missing": entry.missing,
            "waive": entry.waive,
            "trainer": recipe.given
            if isinstance(recipe, UserFunction)
            else recipe.fit
            if adapter.fitted() is None
            else None,
        }
        if isinstance(task, Classes) and adapter.classes in (None, task.own):
            given["classes"] = entry.classes
        elif isinstance(task, Classes) and None in map(Vocabulary(adapter.classes or ()).find, task.names):
            given["classes"] = task.names
        return ModelSpec.model_validate({key: value for key, value in given.items() if value or value == 0})

    def inputs_for(self, targets: Mapping[str, Target]) -> Inputs:
        """Put new models in the original's place. The attacker still knows any column that they lack."""
        inputs, taken = self.inputs, [set(target.inputs) for target in targets.values()]
        dropped = [name for name in self.original.inputs if not all(name in own for own in taken)]
        secret = {column for one in inputs.secrets for column in one.columns}
        known = tuple(dict.fromkeys([*inputs.also_known, *(name for name in dropped if name not in secret)]))
        changes = {
            "models": {name: target.model.spec for name, target in targets.items()},
            "data": inputs.spec.data.model_copy(update={"also_known": known} if known else {}),
        }
        return replace(inputs, spec=inputs.spec.model_copy(update=changes), targets=targets, also_known=known)

    @functools.cached_property
    def examined_records(self) -> Records:
        inputs = self.inputs
        secrets = (column for secret in inputs.secrets for column in secret.columns)
        names = [
            *self.original.inputs,
            inputs.label,
            *inputs.subgroups,
            *secrets,
            *filter(None, [inputs.person]),
        ]
        return self._labelled(
            Sample.of(inputs.table, ["holdout"], _MOST_EXAMINED, inputs.spec.seed).records(names)
        )

    @functools.cached_property
    def examined_people(self) -> Ints:
        records, person = self.examined_records, self.inputs.person
        return pd.factorize(PersonKey.of(self.inputs.table, [person])(records))[0] if person else records.rows

    @functools.cached_property
    def examination(self) -> Examination:
        records, original, people = self.examined_records, self.original, self.examined_people
        task, values, is_own = original.task, records[original.label], self.scorer.is_users_own
        frame = original.frame(records) if is_own else pd.DataFrame(index=pd.RangeIndex(len(records)))
        folds: Ints = (seeds.uniform(self.inputs.spec.seed, "usefulness", people) * FOLDS).astype(np.intp)
        if not isinstance(task, Classes):
            return Examination(self.scorer, frame, task.numbers(values), None, folds)
        classes = np.asarray(task.own) if is_own else np.arange(task.width)
        return Examination(self.scorer, frame, task.of_labels(values), classes, folds)

    def answers(self, target: Target, records: Records) -> Answers:
        """Query a model, by its margins if need be, and put the classes in the original's order."""
        target, task = target.with_margins() or target, self.original.task
        blocks = (records.take(slice(at, at + BLOCK_ROWS)) for at in range(0, len(records), BLOCK_ROWS))
        answers = Answers.concat([target.query(block) for block in blocks])
        if not isinstance(answers, ClassAnswers) or target.task.names == task.names:
            return answers
        places = np.array([task.names.index(name) for name in target.task.names])
        scores = np.zeros((len(records), task.width))
        scores[:, places] = target.task.scores(answers)
        return ClassAnswers(places[answers.labels], scores)

    def _labelled(self, records: Records) -> Records:
        label = self.inputs.label
        return records.take(self.inputs.table.columns[label].present(records[label]))


def _task_name(target: Target) -> str:
    return "classification" if isinstance(target.task, Classes) else "regression"


@dataclass(frozen=True)
class _Fit:
    place: int
    name: str
    refitter: Packed[Refitter]

    def __str__(self) -> str:
        return f"the fit with {self.name}"


def _fit(shared: tuple[Records, int], unit: _Fit) -> tuple[int, Fitted]:
    try:
        return unit.place, Fitted(unit.refitter.open().train(*shared))
    except ModelError as error:
        return unit.place, Fitted(problem=str(error).splitlines()[0])
