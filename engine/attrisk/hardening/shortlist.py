"""Set up the search on the training split alone, run it, and give the candidates to confirm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from attrisk.analyses.attribute.advice import ways_without_a_model
from attrisk.analyses.membership.evidence import FALSE_POSITIVES
from attrisk.core import seeds
from attrisk.core.arrays import Bools, Ints, first_places
from attrisk.core.errors import InputError
from attrisk.core.progress import Progress
from attrisk.core.text import quoted
from attrisk.data.column import match
from attrisk.data.people import PersonKey, row_hashes
from attrisk.data.records import Records
from attrisk.formats.hardening import Confirmation, Tried
from attrisk.formats.summary import Check, Finding, Membership, Summary
from attrisk.hardening.changes import Candidate, Recipes, coarser_answers, listed_candidates
from attrisk.hardening.fitting import CandidateFitter
from attrisk.hardening.search import ORIGINAL, Search
from attrisk.hardening.trials import Trials
from attrisk.hardening.usefulness import EvaluationSet, Scorer, can_be_shown, usefulness
from attrisk.hardening.validation import learn_recipes
from attrisk.models.classes import Classes
from attrisk.models.regression import Regression
from attrisk.pipeline.load import Audit, InMemory, load_inputs, plain_entry
from attrisk.policy.verdicts import checks_of
from attrisk.report.hardening import score_text
from attrisk.runtime.executor import Workers
from attrisk.spec.audit import AuditSpec
from attrisk.store.hardening_folder import HardeningFolder

FEWEST_RECORDS = 150
_FITTED_SHARE = 2 / 3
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
    has_ladder: bool


def find_shortlist(
    inputs: Audit,
    recipes: Recipes,
    scorer: Scorer,
    folder: HardeningFolder,
    workers: Workers,
    progress: Progress,
) -> Shortlist:
    """Search for candidates that should meet the policy. Of the holdout, this reads only the size."""
    spec, (original,), own = inputs.spec, inputs.targets.values(), search_inputs(inputs)
    evaluation = EvaluationSet(own, scorer)
    recipes, notes = learn_recipes(CandidateFitter(own, recipes), evaluation, workers.for_reading(0))
    fitter = CandidateFitter(own, recipes)
    trials = Trials(fitter, evaluation, folder, workers, progress)
    trials.measure([ORIGINAL])
    if problem := trials[ORIGINAL].problem:
        raise InputError(
            f"The original cannot be scored on a third of its training records. {problem}\n"
            "Choose another `harden.scorer`, or give the model a `trainer`."
        )

    search = Search(trials, spec.harden, narrowing(own, inputs), evaluation.constant_score())
    ladder = recipes.own.ladder(len(fitter.training_records)) if recipes.own else []
    listed = listed_candidates(spec, original, recipes.own)
    chosen = search.shortlist(ladder, listed, original.inputs, coarser_answers(original, recipes.own))
    for one in listed:
        if problem := trials[one].problem:
            notes.append(f"{quoted([one.name])} cannot be used. {problem}")
    tried = [_tried(one, search, isinstance(original.task, Regression)) for one in search.candidates]
    return Shortlist(chosen, recipes, tried, notes, search, has_ladder=bool(ladder))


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


def search_inputs(inputs: Audit) -> Audit:
    """Stage the two parts from what has been read already, with the original bound to them."""
    table, (original,) = inputs.table, inputs.targets.values()
    split = inputs.spec.data.split
    names = [name for name in table.columns if not (split and match(name, [split.column]))]
    fitted, tested = _cut(inputs)
    in_memory = InMemory(
        {"train": table.excerpt(fitted, names), "holdout": table.excerpt(tested, names)},
        {original.name: original.model},
    )
    found = load_inputs(_spec_for(inputs, names), in_memory, Progress(quiet=True))
    return replace(found, warnings=())


def narrowing(search: Audit, whole: Audit) -> float:
    """Estimate how wide the confirming audit's intervals will be, as a share of the search's."""
    variances = [sum(1 / size for size in one.table.sizes.values()) for one in (whole, search)]
    return float(np.sqrt(variances[0] / variances[1]))


def _cut(inputs: Audit) -> tuple[Bools, Bools]:
    """Deal the people into the two parts. Every class is fitted on, and a large table is sampled."""
    table, spec, (original,) = inputs.table, inputs.spec, inputs.targets.values()
    people = _people(inputs)
    draws = seeds.uniform(spec.seed, "search", people) * max(1, table.sizes["train"] / spec.sample)
    is_fitted = draws < _FITTED_SHARE
    if isinstance(original.task, Classes):
        classes = original.task.of_labels(
            table.read_shards(table.blocks(["train"]), [inputs.label])[inputs.label]
        )
        lacking = np.flatnonzero(~np.isin(classes, classes[is_fitted]))
        is_fitted |= np.isin(people, people[lacking[np.unique(classes[lacking], return_index=True)[1]]])
    return is_fitted, ~is_fitted & (draws < 1)


def _people(inputs: Audit) -> Ints:
    """Give each training record its person's first row. Copies are one person's, if chance makes few."""
    table, (original,) = inputs.table, inputs.targets.values()
    names = [inputs.person] if inputs.person else [*original.inputs, inputs.label]
    records = table.read_shards(table.blocks(["train"]), names)
    if not inputs.person and _alike_by_chance(records) > _RARELY_ALIKE:
        return records.rows
    codes = pd.factorize(PersonKey.of(table, names)(records))[0]
    return np.asarray(first_places(codes)[codes])


def _alike_by_chance(records: Records) -> float:
    random = np.random.default_rng(0)
    mixed = records.replace({name: random.permutation(encoded) for name, encoded in records.columns.items()})
    return float(pd.Index(row_hashes(mixed)).duplicated().mean())


def _spec_for(inputs: Audit, names: list[str]) -> AuditSpec:
    """Keep the spec's attackers and limits. Proxies are sought again: the holdout helped to find them."""
    spec, (original,) = inputs.spec, inputs.targets.values()
    data, proxies = spec.data, spec.proxies
    signed = [
        one for one in inputs.flagged if any(one.name == risk.sensitive for risk in spec.policy.accepted)
    ]
    found = [plain_entry(inputs.table, one.name) for one in (*inputs.secrets[len(spec.sensitive) :], *signed)]
    seeking = {
        "exclude": tuple(name for name in proxies.exclude if match(name, names)),
        "overrides": {name: own for name, own in proxies.overrides.items() if match(name, names)},
    }
    reading: dict[str, Any] = {
        "holdout": data.train,
        "split": None,
        "as_text": tuple(name for name in data.as_text if match(name, names)),
        "dates": tuple(name for name in data.dates if match(name, names)),
        "replace": {name: pairs for name, pairs in data.replace.items() if match(name, names)},
    }
    entry = original.model.spec
    accepted = tuple(risk.model_copy(update={"model": None}) for risk in spec.policy.accepted)
    return spec.model_copy(
        update={
            "data": data.model_copy(update=reading),
            "models": {original.name: entry.model_copy(update={"inputs": entry.inputs or original.inputs})},
            "sensitive": (*spec.sensitive, *found),
            "private": spec.private if proxies.attack else (),
            "proxies": proxies.model_copy(update=seeking),
            "sweep": False,
            "policy": spec.policy.model_copy(update={"accepted": accepted}),
        }
    )


def audit_obstacles(summary: Summary) -> list[str]:
    """Explain the limits that an audit leaves unmet, where no other model would mend them."""
    found: list[str] = []
    subjects: list[Finding | Membership] = [*summary.findings, *summary.membership]
    for about in subjects:
        for check in checks_of(about, summary):
            if check.outcome in ("breached", "undecided"):
                found += _obstacles(check, about if isinstance(about, Finding) else None)
    return list(dict.fromkeys(found))


def _obstacles(check: Check, finding: Finding | None) -> Iterator[str]:
    limit = f"`{check.limit}: {check.at_most:g}`" + (f" for {quoted([finding.sensitive])}" if finding else "")
    figure, is_undecided = check.measured, check.outcome == "undecided"
    if finding and (ways := ways_without_a_model(check, finding)):
        yield (
            f"{limit} lies below what the data gives away with no model: {ways[0]}. A model that uses the "
            "column can hardly do better. Raise the limit, or accept the risk in `policy.accepted`."
        )
    elif finding is None and check.at_most <= FALSE_POSITIVES:
        yield f"{limit} lies below what guessing achieves with no model, which is 1%. 0.05 suits most models."
    elif is_undecided and check.more_records and figure and figure.value < check.at_most:
        yield (
            f"There are too few records to show that {limit} is met. About {check.more_records:,} more, and "
            "a holdout grown in step, should decide it."
        )
    elif is_undecided and figure and figure.high - figure.value > check.at_most:
        yield (
            f"There are too few records to show that {limit} is met: the interval alone is wider than that. "
            "Add records, or raise the limit."
        )
    else:
        yield f"{limit} is {check.outcome}. {check.reason}"


def search_obstacles(found: Shortlist, last: Confirmation | None) -> Iterator[str]:
    """Explain where the search itself was held back."""
    search = found.search
    allowed = f"`harden.max_loss: {search.spec.max_loss}`"
    if last and last.is_too_costly:
        lost = f" by {score_text(last.after.loss.value)}" if last.after else ""
        yield f"On the holdout its score falls{lost}, which is more than {allowed} allows."
    if costly := [one for one in found.tried if one.prospect == "too-costly"]:
        yield f"{len(costly)} of the candidates lose more than {allowed} allows, and were not audited."
    for ladder in dict.fromkeys(one.ladder for one in search.candidates if not one.title):
        problems = [search.trials[one].problem for one in search.candidates if one.ladder == ladder]
        if all(problems):
            fix = "List such a model, with a `trainer`, under `harden.candidates`."
            yield f"The model could not be tried as {quoted([ladder])}. {problems[0]} {fix}"
    if search.is_cut_short:
        yield f"The search used its {search.spec.budget} audits before it had ended. Raise `harden.budget`."
    if not found.has_ladder:
        yield (
            "No ladder of stricter settings is known for this model. List your own under `harden.candidates`."
        )
