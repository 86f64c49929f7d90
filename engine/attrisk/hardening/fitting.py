"""Fit candidates on one table's training split, and bind them to that table."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from attrisk.analyses.audit import Audit
from attrisk.core import seeds
from attrisk.core.errors import first_line
from attrisk.data.records import Records
from attrisk.data.sampling import only_labelled
from attrisk.feed.binding import bind_as_trained
from attrisk.feed.target import Target
from attrisk.hardening.changes import Candidate, Recipes, kept_converters
from attrisk.models.adapter import Adapter
from attrisk.models.diagnostics import ModelError
from attrisk.models.function import UserFunction
from attrisk.models.loading import LoadedModel, wrap_model
from attrisk.models.pickling import Packed
from attrisk.models.vocabulary import Vocabulary
from attrisk.references.refitting import Refitter
from attrisk.runtime.executor import Executor
from attrisk.spec.model import ModelSpec


@dataclass(frozen=True)
class FitResult:
    """A new model, or why there is none."""

    model: Any = None
    problem: str | None = None


@dataclass(frozen=True)
class CandidateFitter:
    """Fits candidates on a table to which the original model is bound, and feeds them just as it is fed."""

    audit: Audit
    recipes: Recipes

    @property
    def original(self) -> Target:
        return self.audit.target

    @functools.cached_property
    def training_records(self) -> Records:
        table, label = self.audit.table, self.audit.label
        records = table.read_shards(table.blocks(["train"]), [*self.original.inputs, label])
        return only_labelled(table, records, label)

    def fit(
        self, candidates: Sequence[Candidate], executor: Executor, *, for_release: bool = False
    ) -> Iterator[tuple[Candidate, FitResult]]:
        """Fit some candidates at once, and yield each as it is done."""
        name, code = self.original.name, self.original.model.code
        units = (
            _FitUnit(place, one.name, Packed(name, code, self._refitter(one, for_release=for_release)))
            for place, one in enumerate(candidates)
        )
        shared = self.training_records, seeds.derive(self.audit.spec.seed, "candidates")
        for place, fitted in executor.as_tasks(shared, _fit, units):
            yield candidates[place], fitted

    def _refitter(self, candidate: Candidate, *, for_release: bool) -> Refitter:
        original, spelling = self.original, self.recipes.spelling
        task = original.task.spelt(spelling) if spelling and not candidate.trainer else original.task
        recipe = self.recipes.of(candidate, original.converters, for_release=for_release)
        converters = kept_converters(original.converters, candidate)
        return Refitter(recipe, converters, task, self.audit.table.columns[original.label])

    def bind_fitted(self, candidate: Candidate, model: Any, name: str) -> Target:
        """Bind a candidate's model, which is in memory."""
        return self.bind_loaded(candidate, wrap_model(name, model, ModelSpec()))

    def bind_loaded(self, candidate: Candidate, model: LoadedModel) -> Target:
        """Bind a candidate's model, which has been loaded as an audit would load it."""
        entry = self._entry(candidate, model.adapter).model_copy(update={"path": model.spec.path})
        model = replace(model, spec=entry, code=self.original.model.code)
        converters = kept_converters(self.original.converters, candidate)
        return bind_as_trained(model, self.audit.table, self.audit.label, converters)

    def _entry(self, candidate: Candidate, adapter: Adapter) -> ModelSpec:
        """Build the entry of a spec's `models` that describes a candidate's model."""
        original, task = self.original, self.original.task
        entry = original.model.spec
        recipe = self.recipes.of(candidate, original.converters, for_release=False)
        kept = tuple(name for name in original.inputs if name not in candidate.without)
        given = {
            "inputs": kept if entry.inputs or candidate.without or entry.saved_answers else None,
            "categories": {
                name: own for name, own in entry.categories.items() if name not in candidate.without
            },
            "task": entry.task if adapter.classes or adapter.is_regressor else task.kind,
            "missing": entry.missing,
            "waive": entry.waive,
            "trainer": recipe.given
            if isinstance(recipe, UserFunction)
            else recipe.fit
            if adapter.fitted() is None
            else None,
        }
        if adapter.classes in (None, task.own):
            given["classes"] = entry.classes
        elif task.own and None in map(Vocabulary(adapter.classes or ()).find, task.names):
            given["classes"] = task.names
        return ModelSpec.model_validate({key: value for key, value in given.items() if value or value == 0})


@dataclass(frozen=True)
class _FitUnit:
    place: int
    name: str
    refitter: Packed[Refitter]

    def __str__(self) -> str:
        return f"the fit with {self.name}"


def _fit(shared: tuple[Records, int], unit: _FitUnit) -> tuple[int, FitResult]:
    try:
        return unit.place, FitResult(unit.refitter.open().train(*shared))
    except ModelError as error:
        return unit.place, FitResult(problem=first_line(error))
