"""Measure memorisation between reference models, where a holdout cannot decide it.

Each sampled training record is guessed from a reference that had it, and from one that did not, by the
attacks that were fitted on the model's own answers. Those two stand in for the splits. They are of the same
people, so far fewer records decide a limit.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from attrisk.analyses.attribute.attacks import EXPOSURE, WITH_MODEL, counted_as_exposure
from attrisk.analyses.attribute.attacks.fitting import FittedAttack
from attrisk.analyses.attribute.context import AttackContext
from attrisk.analyses.attribute.counts import Counts, Cut, Measurements
from attrisk.analyses.attribute.evidence import memorisation_figures
from attrisk.analyses.attribute.findings import HOLDOUT_LACKS, certainty_of
from attrisk.analyses.attribute.guess import Guessing, guessing
from attrisk.analyses.attribute.memorisation import LIKELIEST, PairedGuesses, memorised_slices
from attrisk.analyses.attribute.outcomes import Outcomes
from attrisk.analyses.attribute.scenarios import headline_figures
from attrisk.analyses.attribute.score import Attacked, ScoredFinding, cut_columns
from attrisk.analyses.intervals import estimate, strongest
from attrisk.analyses.recipe.analysis import RecipeTest, TestedRecipe
from attrisk.core import limits
from attrisk.core.arrays import Bools, Ints
from attrisk.data.records import Records
from attrisk.data.sampling import Sample
from attrisk.formats.summary import Doubt, Finding, GroupGap, Scenario
from attrisk.learners.known import AuxiliaryKnowledge
from attrisk.models.diagnostics import ModelError
from attrisk.models.pickling import Packed
from attrisk.policy.doubts import BY_DRIFT, doubt
from attrisk.queries.log import Columns, LogColumns, LoggedAnswers
from attrisk.queries.method_choice import Strategy
from attrisk.queries.planner import audited
from attrisk.references.answers import Refit
from attrisk.references.cohort import BLOCK, Cohort, Dealing
from attrisk.references.groups import levels, tails
from attrisk.references.population import Population
from attrisk.references.refitting import Refitted, Refitter
from attrisk.runtime.graph import Step, together
from attrisk.runtime.pool import Shared
from attrisk.store.units import Checkpointed, RunContext

_MOST_REFERENCES = 16
_FIRST = 1_000  # their numbers start here, so they are other fits than those of the membership test


@dataclass(frozen=True)
class Question:
    """One scenario's queries, about a sample of the training split."""

    strategy: Strategy
    columns: LogColumns
    records: Records

    def places(self, cohort: Cohort) -> Ints:
        """Find each record's place in a cohort; -1 if it has none."""
        rows = cohort.records.rows[~cohort.in_holdout]
        places = rows.searchsorted(self.records.rows).clip(max=len(rows) - 1)
        return np.where(rows[places] == self.records.rows, places, -1)

    def put_to(self, refitter: Refitter, fitted: Refitted, cohort: Cohort, is_asked: Bools) -> Columns:
        """Ask about some of the cohort's records as they are, and with each candidate."""
        strategy, places = self.strategy, self.places(cohort)
        records = self.records.take(is_asked[places] & (places >= 0))
        found = {
            name: own[:, None]
            for name, own in self.columns.of_real(fitted.answer(refitter.frames(records))).items()
        }
        if strategy.hidden:
            asked = strategy.secret.put_in(records, range(count := len(strategy.secret.value_of)))
            answers = fitted.answer(
                refitter.frames(strategy.recompute(asked) if strategy.recompute else asked)
            )
            found |= {
                name: own.reshape(count, -1).T for name, own in self.columns.of_answers(answers).items()
            }
        return found

    def logged(self, answers: Columns, rows: Ints) -> LoggedAnswers:
        """Read one reference's answers as a log holds the model's."""
        tallies = self.columns.tallies(answers.__getitem__) if self.strategy.hidden else None
        return LoggedAnswers(rows, tallies, self.columns.real_tallies(answers.__getitem__))


def _is_asked(parts: Ints, number: int) -> Bools:
    """Choose a reference's records: the part that it lacks, and the next."""
    return np.isin(parts, [number % BLOCK, (number + 1) % BLOCK])


async def decided(run: RunContext, test: RecipeTest, scored: Sequence[ScoredFinding]) -> list[ScoredFinding]:
    """Measure again each of one model's findings whose `max_memorisation` the holdout leaves open."""
    audit, tested, found = test.audit, await test.result(run), list(scored)
    margin, is_trained_on = audit.spec.policy.margin, tested.stored.includes_holdout

    def limit(finding: Finding) -> float:
        return audit.limits_on(finding.blank_of or finding.sensitive).get("max_memorisation", math.inf)

    def is_fair(finding: Finding) -> bool:
        return test.has_holdout and not (is_trained_on or finding.holdout_doubts)

    due = [
        place
        for place, one in enumerate(scored)
        if tested.is_repeated
        and one.finding.exposure
        and math.isfinite(own := limit(one.finding))
        and (not is_fair(one.finding) or _is_open(one.finding, margin, own))
    ]
    if not due:
        return found
    dealing: Dealing = "filled" if all(is_fair(one.finding) for one in scored) else "members"
    references = _References(run, tested, [one for at in due for one in scored[at].attacked], dealing)
    for count in (BLOCK, 2 * BLOCK, _MOST_REFERENCES):
        if not (due and await references.grow_to(count)):
            break
        for place in due:
            one = scored[place]
            bar = limit(one.finding) if is_fair(one.finding) else math.inf
            found[place] = _with_gaps(one, await references.scenarios(one), count, margin, bar)
        due = [at for at in due if _is_open(found[at].finding, margin, limit(found[at].finding))]
    for place, (before, after) in enumerate(zip(scored, found, strict=True)):
        if after.finding.evidence == "references":
            doubts = _overruled(before.finding, after.finding, margin, limit(after.finding))
            found[place] = replace(after, doubts=[*after.doubts, *doubts, *await tested.on_strangers])
    return found


def _overruled(by_holdout: Finding, by_references: Finding, margin: float, limit: float) -> list[Doubt]:
    """Doubt references that show far less than a holdout, although that differs."""
    own, theirs = (
        [one for one in memorisation_figures(finding, margin, limit) if one.measured]
        for finding in (by_holdout, by_references)
    )
    bar = max([limit, *(one.sure for one in theirs)]) + BY_DRIFT
    surest = max(own, key=lambda one: one.sure, default=None)
    return [doubt("holdout-disagrees", figure=surest.clause)] if surest and surest.sure > bar else []


def _is_open(finding: Finding, margin: float, limit: float) -> bool:
    """Tell whether a limit is neither breached, nor surely met in each group too."""
    figures = list(memorisation_figures(finding, margin, limit))
    if any(one.sure > limit for one in figures):
        return False
    if not (finding.memorisation and finding.added):
        return True
    gaps = [
        *(one.measured for one in figures),
        *(one.memorisation for one in finding.scenarios if one.through_hints),
    ]
    if any(one.must_be_bounded and one.bound > limit for one in figures):
        return True
    if finding.evidence == "references":  # a small group's interval stays wide, so its estimate must do
        return any(one and one.high > limit and one.value > limit / 2 for one in gaps)
    return any(not one or one.high > limit for one in gaps) or not all(map(_compares_all, finding.scenarios))


def _compares_all(scenario: Scenario) -> bool:
    """Tell whether the holdout has enough people of each label and value."""
    labels = sum(one.kind == "label" for one in scenario.groups)
    values = len(scenario.values) - (
        len(scenario.values) + scenario.small_values == 2 == len(scenario.values)
    )
    return not scenario.is_used or sum(one.kind != "slice" for one in scenario.group_gaps) >= labels + values


def _with_gaps(
    scored: ScoredFinding, measured: Sequence[Scenario], references: int, margin: float, bar: float
) -> ScoredFinding:
    """Put the references' figures in the holdout's place. Any other scenario's stay if they pass a bar."""
    finding, by_unknown = scored.finding, {one.unknown: one for one in measured}

    def own(scenario: Scenario) -> Scenario:
        if (gap := scenario.memorisation) and gap.low > margin and gap.value > bar:
            return by_unknown.get(scenario.unknown, scenario)
        attacks = tuple(one.model_copy(update={"memorisation": None}) for one in scenario.attacks)
        blank = {"memorisation": None, "added": None, "group_gaps": (), "certainty": None, "attacks": attacks}
        return by_unknown.get(scenario.unknown) or scenario.model_copy(update=blank)

    scenarios = tuple(map(own, finding.scenarios))
    _, memorisation, added = headline_figures(scenarios)
    untested = [one for one in finding.not_tested if not one.startswith(HOLDOUT_LACKS)]
    untested += ["Memorisation with some columns unknown."] * (len(measured) < len(scenarios))
    changes: dict[str, object] = {"scenarios": scenarios, "memorisation": memorisation, "added": added}
    changes |= {
        "holdout_doubts": (),
        "evidence": "references",
        "references": references,
        "not_tested": tuple(untested),
    }
    doubts = [one for one in scored.doubts if one.sentence not in finding.holdout_doubts]
    return replace(scored, finding=finding.model_copy(update=changes), doubts=doubts)


class _References:
    """One model's references, and their answers to the questions of some scenarios."""

    def __init__(
        self, run: RunContext, tested: TestedRecipe, attacked: Sequence[Attacked], dealing: Dealing
    ) -> None:
        self.run, self.tested = run, tested
        self.fits = [Refit(_FIRST + at, dealing=dealing) for at in range(_MOST_REFERENCES)]
        self.questions = {one.key: Step(_question, one.context) for one in attacked}
        self.target = attacked[0].context.planned.target
        self.answers: list[Mapping[str, Columns]] = []
        self.keys: list[str] = []
        self.shared = Step(self._shared)

    async def grow_to(self, count: int) -> bool:
        """Fit more, and tell whether that worked."""
        refitter, name = self.tested.refitter, self.target.name
        assert refitter is not None
        units = [
            Checkpointed(
                self.run,
                "reference",
                f"reference {fit.number - _FIRST} of {name}, for memorisation",
                (self.tested.given, refitter.digest, self.tested.behaviour, fit, list(self.questions)),
                self.shared,
                functools.partial(_answer, fit),
            )
            for fit in self.fits[len(self.answers) : count]
        ]
        self.answers += await together(units)
        self.keys += [one.key for one in units]
        return all(self.answers)

    async def scenarios(self, scored: ScoredFinding) -> list[Scenario]:
        by_unknown = {one.unknown: one for one in scored.finding.scenarios}
        return await together(
            Step(self._scenario, one, by_unknown[one.context.scenario.queries.unknown])
            for one in scored.attacked
        )

    async def _scenario(self, attacked: Attacked, scenario: Scenario) -> Scenario:
        context, policy = attacked.context, attacked.context.audit.spec.policy
        is_moved = scenario.is_used or scenario.through_hints
        counted = [one for one in counted_as_exposure(policy) if is_moved or one not in EXPOSURE]

        async def paired() -> Shared[_Paired]:
            question, own = await self.questions[attacked.key], [one[attacked.key] for one in self.answers]
            guesser, cuts = await guessing(context, attacked.fits), cut_columns(context)[0]
            return await self.tested.source.shared(
                functools.partial(_Paired.of, question, own, self.fits, guesser, cuts)
            )

        stripped = scenario.model_copy(update={"querying": None})
        found = await Checkpointed(
            self.run,
            "score",
            f"memorisation between references, for {context}",
            (attacked.key, self.keys, stripped, counted, policy.margin),
            Step(paired),
            functools.partial(_measure, stripped, counted, policy.margin),
        )
        return found.model_copy(update={"querying": scenario.querying})

    async def _shared(self) -> Shared[tuple[Refitter, Cohort, Mapping[str, Question]]]:
        assert self.tested.refitter is not None
        questions = {key: await one for key, one in self.questions.items()}
        packed = Packed(self.target.name, self.target.model.code, self.tested.refitter)
        source = self.tested.source
        return await source.shared(
            lambda found: (packed.open(), found.everybody, questions), holds_model=True
        )


async def _question(context: AttackContext) -> Question:
    planned, strategy = context.planned, context.scenario.queries.strategy
    view, target = context.view(context.scenario.known, with_subgroups=True), planned.target
    names = dict.fromkeys([*view.names, *target.inputs, *strategy.known, *strategy.hidden])
    sample = Sample.of(context.audit.table, ["train"], planned.evaluation_size, context.audit.spec.seed)
    records = audited(sample.records(list(names)), target.task, target.label, strategy.secret)
    return Question(strategy, context.scenario.queries.log.columns, records)


def _answer(fit: Refit, state: tuple[Refitter, Cohort, Mapping[str, Question]]) -> Mapping[str, Columns]:
    """Fit one reference, and put every question to it. Gives nothing if that fails."""
    refitter, cohort, questions = state
    is_asked = _is_asked(fit.parts(cohort), fit.number)
    try:
        return fit.fitted(
            refitter,
            cohort,
            lambda fitted, _: {
                key: one.put_to(refitter, fitted, cohort, is_asked) for key, one in questions.items()
            },
        )
    except ModelError:
        return {}


class _Paired(NamedTuple):
    question: Question
    blocks: Sequence[tuple[Sequence[Columns], Ints]]
    """Each block's answers, and how the question's records were dealt to it."""
    guessing: Guessing
    cuts: Sequence[Cut]

    @staticmethod
    def of(
        question: Question,
        answers: Sequence[Columns],
        fits: Sequence[Refit],
        guesser: Guessing,
        cuts: Sequence[Cut],
        population: Population,
    ) -> "_Paired":
        """Keep the question's records that were dealt."""
        is_dealt = (places := question.places(population.everybody)) >= 0
        blocks = [
            (answers[at : at + BLOCK], fits[at].parts(population.everybody)[places[is_dealt]])
            for at in range(0, len(answers), BLOCK)
        ]
        cuts = [replace(one, codes=(one.codes[0][is_dealt],) * 2) for one in cuts]
        return _Paired(replace(question, records=question.records.take(is_dealt)), blocks, guesser, cuts)


def _measure(scenario: Scenario, counted: Sequence[str], margin: float, paired: _Paired) -> Scenario:
    """Guess the sample from both sides of each block, and measure the gaps."""
    question, guesser = paired.question, replace(paired.guessing, seeks_memorisation=True)
    records, codebook = guesser.reader.view(question.records), guesser.codebook

    def guessed(answers: Columns, places: Ints) -> Outcomes:
        asked = records.take(places)
        asked = asked.with_answers(question.logged(answers, asked.rows), guesser.reader.errors)
        # Each model has its margin in a place of its own, and finding that takes nobody's true value.
        own = {
            name: FittedAttack(one.attack, one.attack.fit(asked.known, AuxiliaryKnowledge(guesser.seed)))
            for name, one in guesser.attacks.items()
            if one.attack.needs_pinning
        }
        outcomes = replace(guesser, attacks={**guesser.attacks, **own}).outcomes("train", asked)
        return guesser.with_likeliest("train", asked, outcomes)

    inside, outside = [], []
    for block, parts in paired.blocks:
        asked = [np.flatnonzero(_is_asked(parts, number)) for number in range(BLOCK)]
        both = Outcomes.concat([guessed(*one) for one in zip(block, asked, strict=True)])
        had = np.concatenate([parts[places] != number for number, places in enumerate(asked)])
        order = np.lexsort((both.rows, had))
        outside.append(both.take(order[: len(parts)]))
        inside.append(both.take(order[len(parts) :]))

    guesses = {name: PairedGuesses.of(inside, outside, name) for name in inside[0].guesses}
    gaps, where = {name: one.gap() for name, one in guesses.items()}, (scenario.unknown, scenario.exact)
    attacks = [name for name in counted if name in guesses]
    by_label = {name: guesses[name] for name in attacks}
    if attacks and inside[0].likeliest:
        by_label[LIKELIEST] = PairedGuesses.of(inside, outside, None)

    def group_gaps() -> Iterator[GroupGap]:
        known, everybody = records.known, np.ones(len(records.rows), bool)
        groups = [
            *levels("label", codebook.label, codebook.classes, known.labels, everybody),
            *tails(codebook.label, known.amounts, everybody),
            *(
                one
                for column, names in codebook.groupings.items()
                for one in levels("subgroup", column, names, records.groups[column], everybody)
            ),
            *levels("value", guesser.reader.view.secret.name, codebook.values, records.truth, everybody),
        ]
        people = np.ones(len(everybody)) if records.weights is None else records.weights
        shown = [one for one in groups if people[one.places].sum() >= limits.SMALLEST_GROUP]
        if len(codebook.values) == 2:  # they share one advantage, which matters more to the rarer
            rarer = min(groups[-2:], key=lambda one: len(one.places))
            shown = [one for one in shown if one.kind != "value" or one is rarer]
        for one in shown:
            found = {
                name: own.advantage_gap(one.places) if one.kind == "value" else own.take(one.places).gap()
                for name, own in by_label.items()
            }
            if figure := strongest(found, len(shown) * len(found), *where):
                n = int(people[one.places].sum())
                yield GroupGap(kind=one.kind, group_by=one.column, group=one.name, n=n, memorisation=figure)

    # The search for a few people takes the first block's sides for two splits, which errs towards silence.
    sides = Measurements(
        "",
        "",
        scenario.unknown,
        codebook,
        counts={"train": Counts.of(inside[0], codebook), "holdout": Counts.of(outside[0], codebook)},
        sample=inside[0],
        holdout_sample=outside[0],
        cuts=paired.cuts,
    )
    added, on_train = strongest({WITH_MODEL: gaps.get(WITH_MODEL)}, 1, *where), scenario.added_on_train
    if added and on_train:  # a model that misleads about strangers is not charged for that too
        least = {
            name: min(getattr(added, name), getattr(on_train, name)) for name in ("value", "low", "high")
        }
        added = added.model_copy(update=least | {"floor": least["low"], "ceiling": least["high"]})
    overall = strongest({name: gaps[name] for name in attacks}, len(attacks), *where)
    results = (
        one.model_copy(
            update={"memorisation": estimate(gaps[one.attack], len(attacks) if one.attack in attacks else 1)}
        )
        for one in scenario.attacks
    )
    return scenario.model_copy(
        update={
            "memorisation": overall if counted else scenario.memorisation,
            "added": added if on_train else None,
            "attacks": tuple(results),
            "group_gaps": (*group_gaps(), *memorised_slices(sides, attacks, margin)),
            "certainty": certainty_of(sides) if scenario.is_used else None,
        }
    )
