"""Set up the search on the training split alone, run it, and give the candidates to confirm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from attrisk.analyses.audit import Audit
from attrisk.core import seeds
from attrisk.core.arrays import Bools, Ints, first_places
from attrisk.core.errors import InputError
from attrisk.core.text import quoted, uncapitalised
from attrisk.data.people import PersonKey, row_hashes
from attrisk.data.records import Records
from attrisk.formats.hardening import Hardening, Tried
from attrisk.hardening.changes import Candidate, Recipes, coarser_answers, listed_candidates
from attrisk.hardening.fitting import Binder, CandidateFitter
from attrisk.hardening.recipes import refit_original
from attrisk.hardening.search import ORIGINAL, Search
from attrisk.hardening.trials import Trials, Workshop
from attrisk.hardening.usefulness import EvaluationSet, Scorer, can_be_shown, usefulness
from attrisk.models.kinds import kind_of
from attrisk.models.loading import model_file
from attrisk.models.recipe import unpooled
from attrisk.models.task import Task
from attrisk.pipeline.load import within_training
from attrisk.report.hardening import measured_on, score_text

_FITTED_SHARE = 2 / 3
_RARE, _RARE_SHARE = 20, 0.02  # a class's records, and the most that such classes may make up
_NO_LADDER = (
    "No ladder of stricter settings is known for this model. List your own under `harden.candidates`."
)
_RARELY_ALIKE = 0.02  # the share of records that would equal another by chance


@dataclass(frozen=True)
class Shortlist:
    """What the search found."""

    candidates: Sequence[Candidate]
    """To be confirmed in this order."""
    recipes: Recipes
    tried: Sequence[Tried]
    notes: Sequence[str]
    search: Search
    obstacle: str | None
    """Why no stricter settings were tried."""


def find_shortlist(
    audit: Audit, recipes: Recipes, scorer: Scorer, shop: Workshop, listed_in_file: Sequence[str]
) -> Shortlist:
    """Search for candidates that should meet the policy. This reads nothing of the holdout."""
    spec, original, table = audit.spec, audit.target, audit.table
    person = PersonKey.of(table, [audit.person] if audit.person else [*original.inputs, audit.label])
    binder, executor = Binder(audit), shop.workers.for_reading(0)
    cut = _Cut(
        person, bool(audit.person), original.task, audit.label, table.sizes["train"], spec.sample, spec.seed
    )
    own = within_training(audit, *binder.once_on_records(executor, "the search's split", cut))
    evaluation = EvaluationSet(own, scorer)
    refit = refit_original(audit, CandidateFitter(own, recipes), evaluation, shop)
    recipes, notes = refit.recipes, []
    fitter = CandidateFitter(own, recipes)
    trials = Trials(fitter, replace(evaluation, stand_in=refit.answers), shop)
    trials.measure([ORIGINAL])
    if problem := trials[ORIGINAL].problem:
        raise InputError(
            f"The original cannot be scored on a third of its training records. {problem}\n"
            "Choose another `harden.scorer`, or give the model a `trainer`."
        )

    narrowing = (own.table.sizes["train"] / audit.table.sizes["train"]) ** 0.5
    search = Search(trials, spec.harden, narrowing, evaluation.constant_score())
    records, has_offset = own.labelled_count, bool(original.offset)
    ladder = recipes.changeable.ladder(records, has_offset=has_offset) if recipes.changeable else []
    file = model_file(original.model.spec)
    if not refit.can_pool or (file and not kind_of(file).library().can_pool):
        ladder = list(filter(None, map(unpooled, ladder)))
    listed, inputs = (
        listed_candidates(spec, original, recipes.changeable),
        [one.column.name for one in original.converters],
    )
    chosen = search.shortlist(ladder, listed, inputs, coarser_answers(original, recipes.changeable))
    # A list of categories that the model was given stays the same in the search, which cannot see its leak.
    if chosen and 0 < len(
        gone := [one for one in inputs if one in (*listed_in_file, *chosen[0].without)]
    ) < len(inputs):
        chosen[1:1] = search.without(chosen[0], gone)
    for one in listed:
        if problem := trials[one].problem:
            notes.append(f"{quoted([one.name])} cannot be used. {problem}")
    tried = [_tried(one, search, original.task.is_regressor) for one in search.candidates]
    return Shortlist(chosen, recipes, tried, notes, search, None if ladder else refit.obstacle or _NO_LADDER)


def _tried(candidate: Candidate, search: Search, is_regressor: bool) -> Tried:
    trial, original, prospect = search.trials[candidate], search.trials[ORIGINAL], search.prospect(candidate)
    is_shown = trial.scores and all(
        can_be_shown(one.replicates, is_regressor=is_regressor) for one in (trial, original)
    )
    return Tried(
        name=candidate.name,
        ladder=candidate.ladder,
        rung=candidate.rung,
        settings=dict(candidate.settings),
        without=candidate.without,
        answers=candidate.answers and str(candidate.answers),
        prospect=prospect,
        usefulness=usefulness(trial.replicates, original.replicates) if is_shown else None,
        checks=trial.checks if candidate.key in search.audited else (),
        problem=trial.problem or ("It has learnt next to nothing." if prospect == "unusable" else None),
    )


@dataclass(frozen=True)
class _Cut:
    """Deals the people into the two parts. A rare class is fitted on whole, and the rest may be a sample."""

    person: PersonKey
    is_named: bool
    task: Task
    label: str
    rows: int
    sample: int
    seed: int

    def __call__(self, records: Records) -> Bools:
        people = self._people(records)
        is_fitted = seeds.uniform(self.seed, "search", people) < _FITTED_SHARE
        if not self.task.is_regressor:
            classes = self.task.of_labels(records[self.label])
            lacking = np.flatnonzero(~np.isin(classes, classes[is_fitted]))
            firsts = lacking[np.unique(classes[lacking], return_index=True)[1]]
            is_rare = np.bincount(classes + 1)[classes + 1] < _RARE
            is_fitted |= np.isin(people, [*people[firsts], *people[is_rare & (is_rare.mean() < _RARE_SHARE)]])
        parts = np.zeros((2, self.rows), bool)
        parts[:, records.rows] = (
            is_fitted,
            ~is_fitted & seeds.in_sample(people, self.sample / self.rows, self.seed),
        )
        return parts

    def _people(self, records: Records) -> Ints:
        """Give each record its person's first row. Copies are one person's, if chance makes few."""
        if not self.is_named and _alike_by_chance(records.select(self.person.names)) > _RARELY_ALIKE:
            return records.rows
        codes = pd.factorize(self.person(records))[0]
        return np.asarray(records.rows[first_places(codes)[codes]])


def _alike_by_chance(records: Records) -> float:
    random = np.random.default_rng(0)
    mixed = records.replace({name: random.permutation(encoded) for name, encoded in records.columns.items()})
    return float(pd.Index(row_hashes(mixed)).duplicated().mean())


def search_obstacles(found: Shortlist, hardening: Hardening) -> Iterator[str]:
    """Explain where the search itself was held back."""
    search, last, where = found.search, hardening.last, measured_on(hardening)
    allowed = f"`harden.max_loss: {search.spec.max_loss}`"
    if last and last.is_too_costly:
        lost = f" by {score_text(last.after.loss.value)}" if last.after else ""
        yield f"Its score {where} falls{lost}, which is more than {allowed} allows."
    costly = [search.trials[one] for one in search.candidates if search.prospect(one) == "too-costly"]
    if count := sum(not one.losses for one in costly):
        yield f"{count} of the candidates lose more than {allowed} allows, and were not audited."
    by_recall = f"`harden.max_recall_loss: {search.spec.max_recall_loss:g}` allows"
    if last and last.losses:
        yield f"It loses more {where} than {by_recall}. {last.losses[0]}"
    elif lossy := [one.losses[0] for one in costly if one.losses]:
        yield (
            f"{len(lossy)} of the candidates lose more than {by_recall}, and were not audited. Of the "
            f"first: {uncapitalised(lossy[0])}"
        )
    for ladder in dict.fromkeys(one.ladder for one in search.candidates if not one.title):
        problems = [search.trials[one].problem for one in search.candidates if one.ladder == ladder]
        if all(problems):
            fix = "List such a model, with a `trainer`, under `harden.candidates`."
            yield f"The model could not be tried as {quoted([ladder])}. {problems[0]} {fix}"
    if search.is_cut_short:
        yield f"The search used its {search.spec.budget} audits before it had ended. Raise `harden.budget`."
    if found.obstacle:
        yield found.obstacle
