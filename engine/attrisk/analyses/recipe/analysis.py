"""Test how each model was trained, wherever a limit or `harden` rests on that.

population -> the model's answers -> a copy on the training split -> copies on parts of it -> proof

Reference models are dealt from the same population, and fitted with the recipe that was proven.
"""

import contextlib
import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass

from attrisk.analyses.analysis import Analysis, Cost, Output, Plan
from attrisk.analyses.audit import Audit, attributes_of
from attrisk.analyses.recipe.learnable import Scored, is_beyond_learning
from attrisk.analyses.recipe.near_copies import Members
from attrisk.core import limits, seeds
from attrisk.data.column import Column
from attrisk.data.people import PersonKey, has_copies
from attrisk.data.records import BLOCK_ROWS, Split
from attrisk.data.sampling import Sample, labelled_records
from attrisk.data.secret import Secret, has_any_value
from attrisk.feed.preflight import Preflight
from attrisk.feed.rivals import Probe
from attrisk.feed.target import Target
from attrisk.formats.summary import Doubt, Querying, RecipeProof
from attrisk.models.diagnostics import ModelError
from attrisk.models.recipe import NoRecipe
from attrisk.models.task import Task
from attrisk.policy.doubts import doubt
from attrisk.queries.completion import Logs
from attrisk.references.answers import AnswerLog, digests, query_model
from attrisk.references.cohort import BLOCK
from attrisk.references.groups import Grouping
from attrisk.references.population import Population, PopulationChoice, PopulationSource, Scoring
from attrisk.references.proof import PARTS, Proof, Prover, amounts_of, signal_of
from attrisk.references.refitting import Refitter, beyond_the_limit, fit_needs, trainer_error
from attrisk.runtime.graph import Node, Step, together
from attrisk.runtime.watchdog import doing
from attrisk.store.units import Checkpointed, RunContext

MOST_RECORDS = 1_000_000
MOST_CELLS = 1 << 27  # in a sample of the table
SCORED_RECORDS = 200_000
ENOUGH_NON_MEMBERS = 5_000
_QUERIES_IN_A_FIT = 30  # fitting a tree ensemble on a record takes about as long as so many queries
_WITHOUT_COPIES = 30_000  # records, for our own learners
_REMOTE_UNIT_RECORDS = 4_096
_LEAST_BYTES_OF_A_CELL = 12  # the population, and the part of it that a model is given
_PROBED = 10_000
_MOST_WEIGHTLESS = 0.01  # of the training records
_TRIALS = (2_000, 8_000)  # records


class RecipeProofs(Analysis):
    """Proves each model's recipe, and looks for a holdout that it was trained on."""

    def __init__(self, earlier: Plan) -> None:
        super().__init__(earlier)
        audit = self.audit
        tested = audit.targets.values() if audit.spec.compares_splits or audit.must_prove else ()
        self.tests = {one.name: RecipeTest(audit, one, earlier.checked[one.name]) for one in tested}
        self.asks = {name: test.records for name, test in self.tests.items()}
        self.least_memory = {name: _LEAST_BYTES_OF_A_CELL * test.cells for name, test in self.tests.items()}

    def cost(self, *, timed: bool = False) -> Cost:
        tests = self.tests.values()
        seconds = sum(test.seconds(timed=timed) for test in tests)
        return Cost(seconds, sum(bool(test.choice) for test in tests))

    async def run(self, run: RunContext, logs: Logs) -> Output:
        tests = [test for test in self.tests.values() if test.choice]
        done = await together(test.result(run) for test in tests)
        return Output(
            stored=lambda rulings: {"recipes": [one.stored for one in done]},
            queries=[one.querying for one in done],
            doubts={one.stored.model: one.doubts for one in done},
        )


@dataclass(frozen=True)
class TestedRecipe:
    """What is known of how one model was trained."""

    source: PopulationSource
    given: object
    """Names the model, the population and the cohort."""
    own: Sequence[AnswerLog]
    """The model's answers about the cohort."""
    refitter: Refitter | None
    stored: RecipeProof
    doubts: Sequence[Doubt]
    is_repeated: bool
    """Whether references are trained as the model was, by a proven recipe and from all its records."""
    behaviour: str
    """Names what the recipe fitted just now, since one that runs other code is known only by that."""
    on_strangers: Node[list[Doubt]]
    """The doubts that a reference is a stranger to the people whom it lacks."""

    @property
    def querying(self) -> Querying:
        logical, physical = (
            sum(log.records for log in self.own),
            sum(log.records for log in self.own if log.is_new),
        )
        return Querying(method="membership", exact=True, logical=logical, physical=physical)


class RecipeTest:
    """One model's cohort, its answers about those people, and its recipe."""

    def __init__(self, audit: Audit, target: Target, checked: Preflight) -> None:
        self.audit, self.target, self.checked = audit, target, checked
        self.refitter: Refitter | None = None
        self.obstacle = ""
        """Why the recipe cannot be put to the proof."""
        try:
            self.refitter = audit.refitter(self.target)
        except NoRecipe as reason:
            self.obstacle = f"The model cannot be refitted, since {reason}. Give it a `trainer`."
        if audit.spec.membership and not audit.spec.membership.references and not audit.must_prove:
            self.obstacle = self.obstacle or "`membership.references` is 0."

        self.choice: PopulationChoice | None = None
        """None with neither a holdout nor a recipe, when nothing can be done."""
        self.dealt = self.records = 0
        """How many records join the population, and about how many of them are scored at most."""
        self._result: Step[TestedRecipe] | None = None
        self.has_holdout = audit.table.sizes.get("holdout", 0) >= limits.SMALLEST_GROUP
        if self.has_holdout or not self.obstacle:
            self._choose_population()

    @property
    def _is_ours(self) -> bool:
        return bool(self.refitter and self.refitter.is_proven)

    def _choose_population(self) -> None:
        audit, target = self.audit, self.target
        spec, sizes = audit.spec, audit.table.sizes
        person = audit.person_key(alike := [*target.inputs, target.label])
        if self.refitter and not person and has_copies(audit.table, target.inputs, target.label):
            person = PersonKey.of(audit.table, alike)  # a reference that has a copy is no stranger
        self.columns = list(
            dict.fromkeys([*target.inputs, target.label, *(self.refitter.columns if self.refitter else ())])
        )
        grouping = Grouping(target.label, target.task)
        if spec.membership:
            grouping = Grouping(
                target.label, target.task, target.weight, audit.subgroup_levels(), audit.secrets_of(target)
            )
        names = tuple(dict.fromkeys([*self.columns, *grouping.names, *(person.names if person else ())]))

        useful = min(sizes.get("holdout", 0), max(2 * sizes["train"], ENOUGH_NON_MEMBERS))
        asked, whole = spec.membership and spec.membership.sample, sizes["train"] + useful
        self.unfitted = self._why_not_on_all(len(names), whole)
        """Why new models are fitted on a sample, if they are."""
        if self.obstacle or self.unfitted:
            usual = min(MOST_RECORDS if spec.membership else _WITHOUT_COPIES, MOST_CELLS // len(names))
            dealt = scored = _taken(sizes["train"], useful, asked or usual)
        else:
            dealt = _taken(sizes["train"], useful, whole)
            scored = _taken(sizes["train"], useful, asked or SCORED_RECORDS)
        scoring, self.dealt = Scoring.of(dealt, scored, grouping.most), sum(dealt.values())
        self.records = min(self.dealt, sum(scored.values()) + len(sizes) * scoring.enough * grouping.most)
        self.choice = PopulationChoice(
            names,
            grouping,
            person,
            {split: dealt[split] / max(size, 1) for split, size in sizes.items()},
            scoring,
            sizes["train"],
            spec.seed,
            self._needed_secrets(),
        )
        if self.choice.shares["train"] < 1 and not self.obstacle:
            self.obstacle = f"Only a sample of the training split was taken. {self.unfitted}"

    def _why_not_on_all(self, columns: int, whole: int) -> str:
        audit, spec = self.audit, self.audit.spec
        if too_large := beyond_the_limit(self.target, audit.table.sizes["train"] * columns):
            return too_large
        # So large a holdout decides memorisation, which spares a fit on all records.
        is_spared = not (spec.membership or audit.must_prove) and self.has_holdout
        return f"`sample: {whole}` takes all." * (is_spared and audit.table.sizes["train"] > spec.sample)

    def _needed_secrets(self) -> dict[Split, Sequence[Secret]]:
        """Leave out the records that no attack asks about, unless the model may have been trained on them."""
        target, needed = self.target, self.checked.needed
        pool = labelled_records(self.audit.table, target.inputs, target.label)
        lacking = pool.take(~has_any_value(pool, needed)).take(slice(_PROBED))
        is_refused = len(lacking) and (target.is_remote or Probe(target, lacking).ask(lacking) is None)
        return {"train": needed if is_refused else (), "holdout": needed}

    @property
    def cells(self) -> int:
        return self.dealt * len(self.choice.names) if self.choice else 0

    @property
    def query_units(self) -> int:
        return -(-self.records // (_REMOTE_UNIT_RECORDS if self.target.is_remote else BLOCK_ROWS))

    @property
    def local_seconds(self) -> float:
        """About how long a model in this process takes to answer about the cohort."""
        return 0 if self.target.is_remote else self.checked.seconds_per_query * self.records

    @property
    def rough_fit_seconds(self) -> float:
        """About how long one new model takes, without trying it."""
        return self.local_seconds * (1 + _QUERIES_IN_A_FIT * self.reference_records / self.records)

    def seconds(self, *, timed: bool) -> float:
        """Estimate the model's answers and the first copy, which is mostly all that it takes."""
        if self.choice is None or self.refitter is None or self.obstacle or self._is_ours:
            return self.checked.seconds_per_query * self.records if timed else self.local_seconds
        copies = 1 + PARTS * self.refitter.is_users_own
        if not timed:
            return self.local_seconds + copies * self.rough_fit_seconds / 2
        with contextlib.suppress(ModelError):
            return self.checked.seconds_per_query * self.records + copies * (
                self.fit_seconds + self.local_seconds
            )
        return self.checked.seconds_per_query * self.records

    @property
    def reference_records(self) -> int:
        """About how many a reference is fitted on, if the holdout is dealt too."""
        assert self.choice is not None
        members = self.choice.shares["train"] * self.choice.training_records
        return int(min(members, self.dealt * (BLOCK - 1) / BLOCK))

    @functools.cached_property
    def fit_seconds(self) -> float:
        """Time one reference model by trial fits on two small samples, and extend the line through those.

        A recipe that fails on a sample is tried on as many records as a reference gets, before that counts.
        """
        refitter, choice, whole = self.refitter, self.choice, self.reference_records
        assert refitter is not None
        assert choice is not None

        def timed(size: int) -> float:
            records = Sample.of(self.audit.table, ["train"], size).records(choice.names)
            records = records.take(self.target.task.of_labels(records[self.target.label]) >= 0)
            started = time.perf_counter()
            with doing(f"A trial fit of {self.target.name!r}"):
                refitter.fit(records, seeds.derive(choice.seed, "trial"))
            return time.perf_counter() - started

        few, more = _TRIALS
        if whole > more:
            with contextlib.suppress(ModelError):
                first, second = timed(few), timed(more)
                # The first also pays for imports, so the slope is taken to be at least half of the average.
                return second + max((second - first) / (more - few), second / more / 2) * (whole - more)
        try:
            return timed(whole)
        except ModelError as error:
            if refitter.is_users_own:
                raise trainer_error(self.target.name, error) from None
            raise

    @functools.cached_property
    def given(self) -> object:
        """Names the model, the population and the cohort."""
        choice, columns = self.choice, self.audit.table.columns
        assert choice is not None
        chosen = self.target.task, choice.person, choice.shares, choice.training_records, choice.seed
        needed = {split: [(one.name, one.values) for one in own] for split, own in choice.needed.items()}
        scored = None if choice.scoring.takes_all else (choice.scoring, self.grouping)
        return self.target.key, chosen, needed, [columns[name] for name in self.columns], scored

    @property
    def grouping(self) -> object:
        """Names what decides the groups."""
        assert self.choice is not None
        grouping = self.choice.grouping
        return grouping, [self.audit.table.columns[name] for name in grouping.names]

    def result(self, run: RunContext) -> Node[TestedRecipe]:
        """Give the one step that runs the test, whoever asks first."""
        self._result = self._result or Step(self._run, run)
        return self._result

    async def _run(self, run: RunContext) -> TestedRecipe:
        assert self.choice is not None
        target, refitter = self.target, self.refitter
        source = PopulationSource.of(run, self.choice, fit_needs(target, self.cells))
        is_published = bool(self.audit.spec.membership)
        own = await together(
            query_model(run, target, self.query_units, self.given, source, is_published=is_published)
        )

        proof, prover = (
            None,
            Prover(run, target, self.given, source, own, self.choice.shares.get("holdout") == 1),
        )
        if refitter and refitter.is_proven:
            proof = Proof(refitter, "equal")
        elif refitter and not self.obstacle:
            proof = await prover.prove(refitter)
        doubts = [proof.doubt] if proof and proof.doubt else []
        is_open = proof is None or (proof.doubt and proof.doubt.code != "trained-on-holdout")
        if is_open and self.has_holdout and await self._is_beyond_learning(run, source, own):
            doubts.append(doubt("holdout-too-easy"))
        doubts += self._weightless()
        run.attacking.advance()
        prover = prover.on_both_splits if proof and proof.includes_holdout else prover
        return TestedRecipe(
            prover.source,
            prover.given,
            own,
            proof.refitter if proof else refitter,
            self._stored(proof),
            doubts,
            bool(proof and proof.kind != "none" and self.choice.shares["train"] == 1),
            prover.behaviour,
            Step(
                self._on_strangers, run, prover, self.has_holdout and not (proof and proof.includes_holdout)
            ),
        )

    async def _on_strangers(self, run: RunContext, prover: Prover, has_holdout: bool) -> list[Doubt]:
        if self.audit.person:
            return []
        members = prover.source.shared(functools.partial(_members, self.inputs))
        name = f"near-copies among the members of {self.target.name}"
        if await Checkpointed(run, "proof", name, ("kin", prover.given), members, Members.have_near_copies):
            return [doubt("near-copies")]
        return [] if has_holdout else [doubt("people-unnamed")]

    @property
    def inputs(self) -> list[Column]:
        return [self.audit.table.columns[name] for name in self.target.inputs]

    def _weightless(self) -> list[Doubt]:
        table, name = self.audit.table, self.target.weight
        if name is None or table.columns[name].ends[0] > 0:
            return []
        weights, counts = table.distinct(name, "train")
        share = counts[weights == 0].sum() / counts.sum()
        return [doubt("weightless-records", share=share)] if share > _MOST_WEIGHTLESS else []

    async def _is_beyond_learning(
        self, run: RunContext, source: PopulationSource, own: Sequence[AnswerLog]
    ) -> bool:
        target, given = self.target, (self.given, digests(own))
        scored = source.shared(functools.partial(_scored, self.inputs, target.task, target.label, own))
        name = f"our own learners in the place of {target.name}"
        return await Checkpointed(run, "fit", name, ("learnable", given), scored, is_beyond_learning)

    def _stored(self, proof: Proof | None) -> RecipeProof:
        name = self.target.name
        if proof is None:
            return RecipeProof(model=name, proof="none", description=f"Not proven. {self.obstacle}")
        recipe = proof.refitter.description
        if proof.doubt:
            description = f"Not proven. {proof.doubt.sentence}"
        elif proof.kind == "alike":
            description = (
                f"Proven: it looks like one more of {proof.copies} copies that were fitted with {recipe}. "
                f"It lies {proof.distance:.2f} times as far from them as they lie from each other."
            )
        elif proof.copies:
            description = f"Proven: a copy that was fitted with {recipe} gives the same answers."
        else:
            description = "Proven: `harden` fitted it."
        if proof.includes_holdout:
            description += " It was trained on the holdout too, so the people of both splits are its members."
        return RecipeProof(
            model=name,
            proof=proof.kind,
            description=description,
            copies=proof.copies,
            distance=proof.distance,
            balancing=proof.refitter.balancing,
            includes_holdout=proof.includes_holdout,
        )


def _taken(members: int, others: int, most: int) -> dict[Split, int]:
    """Share out the places in a sample between the splits."""
    outside = min(others, max(most // 4, most - members))
    return {"train": min(members, most - outside), "holdout": outside}


def _members(inputs: Sequence[Column], population: Population) -> Members:
    read = population.everybody.take(population.everybody.is_member)
    return Members(attributes_of(inputs, read.records), read.labels, read.people, read.seed)


def _scored(
    inputs: Sequence[Column], task: Task, label: str, own: Sequence[AnswerLog], population: Population
) -> Scored:
    read = population.cohort.take(is_kept := population.cohort.is_matched & population.cohort.is_typical)
    amounts, signal = amounts_of(task, read.records[label]), signal_of(task, own)[is_kept]
    return Scored(
        attributes_of(inputs, read.records), read.labels, amounts, read.is_member, read.people, signal
    )
