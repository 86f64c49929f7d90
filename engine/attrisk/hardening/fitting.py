"""Fit candidates on one table's training split, and bind them to that table."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

from attrisk.analyses.audit import Audit
from attrisk.core.errors import first_line
from attrisk.data.gathering import Gathered, labelled
from attrisk.data.records import Records
from attrisk.data.sampling import Sample, only_labelled
from attrisk.feed.binding import bind_as_trained
from attrisk.feed.target import Target
from attrisk.hardening.changes import Candidate, Recipes, kept_converters, wrapped
from attrisk.models.adapter import Adapter
from attrisk.models.diagnostics import ModelError
from attrisk.models.loading import LoadedModel, model_file, wrap_model
from attrisk.models.pickling import Packed
from attrisk.models.recipe import STORED_SETTINGS, NoRecipe, Recipe
from attrisk.models.sklearn.recipe import EstimatorRecipe
from attrisk.models.sklearn.thresholds import wrapping_lines
from attrisk.models.sources import ModelFile
from attrisk.models.trainer import Trainer
from attrisk.models.vocabulary import Vocabulary
from attrisk.references.refitting import Refitter, fit_needs
from attrisk.runtime.executor import Executor
from attrisk.runtime.graph import Value
from attrisk.runtime.pool import Shared
from attrisk.spec.model import ModelSpec


@dataclass(frozen=True)
class FitResult:
    """A new model, or why there is none."""

    model: Any = None
    problem: str | None = None


@dataclass(frozen=True)
class Binder:
    """Puts other models in the place of a table's original, and feeds them just as it is fed."""

    audit: Audit

    @property
    def original(self) -> Target:
        return self.audit.target

    @property
    def file(self) -> ModelFile | None:
        """The file like which a new model is saved."""
        return model_file(self.original.model.spec)

    @functools.cached_property
    def _names(self) -> list[str]:
        audit = self.audit
        own = [*self.original.inputs, audit.label, *filter(None, [self.original.weight, audit.person])]
        return list(audit.table.columns if audit.reads_all else dict.fromkeys(own))

    @functools.cached_property
    def _training(self) -> Shared[Records]:
        table, names = self.audit.table, self._names
        gathered = Gathered.of(
            table, ["train"], names, functools.partial(labelled, table.columns[self.audit.label])
        )
        needs = fit_needs(self.original, table.sizes["train"] * len(names))
        return gathered.shared(lambda records: records, needs, holds_model=False)

    def on_records(
        self, executor: Executor, jobs: Mapping[str, Callable[[Records], Value]]
    ) -> Iterator[tuple[str, Value]]:
        """Do some named jobs at once on all the labelled training records, which each worker reads itself."""
        model, code = self.original.name, self.original.model.code
        return executor.map(
            self._training, _done, (_Job(name, Packed(model, code, one)) for name, one in jobs.items())
        )

    def once_on_records(self, executor: Executor, name: str, job: Callable[[Records], Value]) -> Value:
        return dict(self.on_records(executor, {name: job}))[name]

    def some_records(self, size: int) -> Records:
        """Sample them."""
        table = self.audit.table
        return only_labelled(table, Sample.of(table, ["train"], size).records(self._names), self.audit.label)

    def bind_fitted(self, candidate: Candidate, model: Any, name: str) -> Target:
        """Bind a candidate's model, which is in memory."""
        return self.bind_loaded(candidate, wrap_model(name, model, ModelSpec()))

    def bind_loaded(self, candidate: Candidate, model: LoadedModel) -> Target:
        """Bind a candidate's model, which has been loaded as an audit would load it."""
        files = model.spec.model_dump(include={"preprocess"}, exclude_none=True) | {"path": model.spec.path}
        entry = self._entry(candidate, model.adapter).model_copy(update=files)
        own = self.original.model
        model = replace(model, spec=self._with_resources(entry), code=own.code, encoder=own.encoder)
        converters = kept_converters(self.original.converters, candidate)
        return bind_as_trained(model, self.audit.table, self.original, converters)

    def audit_of(self, candidate: Candidate, target: Target, *, is_wrapped: bool = False) -> Audit:
        """Put a model in the original's place that was trained as it was. Its recipe is proven afresh."""
        return self.audit.with_targets({target.name: target}, {target.name: None})

    def _with_resources(self, entry: ModelSpec) -> ModelSpec:
        given = self.original.model.spec.resources
        return entry.model_copy(update={"resources": given}) if given.model_fields_set else entry

    def _entry(self, candidate: Candidate, adapter: Adapter) -> ModelSpec:
        """Build such a model's entry in a spec's `models`. Its answers have moved a little."""
        entry = self.original.model.spec
        given = entry.model_dump(exclude_unset=True, exclude={"preprocess", "saved_answers", "trainer"})
        inputs = tuple(one.column.name for one in self.original.converters)
        given |= {"inputs": inputs} if entry.saved_answers else {}
        return ModelSpec.model_validate(given | ({"trainer": entry.trainer} if entry.trainer else {}))


@dataclass(frozen=True)
class CandidateFitter(Binder):
    """Fits candidates on that table."""

    recipes: Recipes

    def fit(
        self, candidates: Sequence[Candidate], executor: Executor, *, for_release: bool = False
    ) -> Iterator[tuple[Candidate, FitResult]]:
        """Fit some candidates at once, and yield each as it is done."""
        refitters = {one.name: self.refitter(one, for_release=for_release) for one in candidates}
        by_name = {one.name: one for one in candidates}
        results = self.fit_with(refitters, executor, self.audit.spec.seed)
        return ((by_name[name], fitted) for name, fitted in results)

    def fit_with(
        self, refitters: Mapping[str, Refitter], executor: Executor, seed: int
    ) -> Iterator[tuple[str, FitResult]]:
        """Fit some recipes at once, each under a name for messages."""
        jobs = {
            f"the fit with {name}": functools.partial(_fit, name, one, seed)
            for name, one in refitters.items()
        }
        return (result for _, result in self.on_records(executor, jobs))

    def refitter(self, candidate: Candidate, *, for_release: bool = False) -> Refitter:
        """Bind a candidate's recipe to the table. A trainer that the user listed must still be proven."""
        original, recipes = self.original, self.recipes
        is_changeable = recipes.base(candidate) is recipes.changeable
        recipe = recipes.of(candidate, original.converters, for_release=for_release)
        return replace(
            Refitter.of(recipe, original, self.audit.table),
            converters=kept_converters(original.converters, candidate),
            task=original.task.spelt(recipes.spelling)
            if recipes.spelling and is_changeable
            else original.task,
            balancing=recipes.balancing if is_changeable or candidate.trainer else None,
            shift=candidate.thresholds if candidate.is_shifted else None,
            scrubs=self.audit.release_of(original) == "file" and not candidate.is_original,
            is_proven=not isinstance(candidate.trainer, Trainer),
        )

    def audit_of(self, candidate: Candidate, target: Target, *, is_wrapped: bool = False) -> Audit:
        """Put a candidate's model in the original's place. Its references are fitted just as it was.

        If it `is_wrapped` to move its thresholds, so are they, since attacks go by their labels too.
        """
        refitter = self.refitter(candidate)
        if is_wrapped and candidate.thresholds and isinstance(recipe := refitter.recipe, EstimatorRecipe):
            lines = wrapping_lines(recipe.estimator, candidate.thresholds, is_fitted=False)
            refitter = replace(refitter, recipe=wrapped(recipe, lines or ()))
        if refitter.is_users_own:
            refitter = replace(refitter, task=target.task)
        return replace(
            self.audit.with_targets({target.name: target}, {target.name: refitter}), must_prove=False
        )

    def _entry(self, candidate: Candidate, adapter: Adapter) -> ModelSpec:
        """Build the entry of a spec's `models` that describes a candidate's model."""
        original, task = self.original, self.original.task
        entry = original.model.spec
        recipe = self.recipes.base(candidate)
        kept = tuple(one.column.name for one in kept_converters(original.converters, candidate))
        given = {
            "inputs": kept if entry.inputs or candidate.without or entry.saved_answers else None,
            "categories": {
                name: own for name, own in entry.categories.items() if name not in candidate.without
            },
            "task": entry.task if adapter.classes or adapter.is_regressor else task.kind,
            "missing": entry.missing,
            "waive": entry.waive,
            "weight": entry.weight,
            "offset": entry.offset,
            "shifted_by": candidate.thresholds.by_class
            if candidate.thresholds and candidate.is_shifted
            else None,
            **self._training_keys(candidate, recipe, adapter),
        }
        if adapter.classes in (None, task.own):
            given["classes"] = entry.classes
        elif task.own and None in map(Vocabulary(adapter.classes or ()).find, task.names):
            given["classes"] = task.names
        return ModelSpec.model_validate({key: value for key, value in given.items() if value or value == 0})

    def _training_keys(self, candidate: Candidate, recipe: Recipe, adapter: Adapter) -> dict[str, Any]:
        """Give the `trainer` and `settings` with which a later audit can prove a candidate's recipe."""
        entry = self.original.model.spec
        if isinstance(recipe, Trainer):
            changed = recipe.with_settings(candidate.settings) if candidate.settings else recipe
            return {"trainer": recipe.function.given, "settings": dict(changed.settings)}
        with contextlib.suppress(NoRecipe):
            lost = self.recipes.of(candidate, self.original.converters, for_release=True).lost_in_a_file()
            is_stored = adapter.recipe_beside(lost).description == STORED_SETTINGS
            return {} if is_stored and not candidate.is_shifted else {"settings": lost}  # as before the shift
        return {"trainer": entry.trainer}


@dataclass(frozen=True)
class _Job(Generic[Value]):
    name: str
    work: Packed[Callable[[Records], Value]]

    def __str__(self) -> str:
        return self.name


def _done(records: Records, job: _Job[Value]) -> tuple[str, Value]:
    return job.name, job.work.open()(records)


def _fit(name: str, refitter: Refitter, seed: int, records: Records) -> tuple[str, FitResult]:
    try:
        return name, FitResult(refitter.train(records, seed))
    except ModelError as error:
        return name, FitResult(problem=first_line(error))
