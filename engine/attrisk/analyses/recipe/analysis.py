"""Test how each model was trained, wherever a limit or `harden` rests on that.

cohort -> the model's answers -> a copy on the training split -> copies on parts of it -> proof

The membership test goes on from the same cohort and answers, with the recipe that was proven.
"""

import contextlib
import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass

from attrisk.analyses.analysis import Analysis, Cost, Output, Plan
from attrisk.analyses.audit import Audit, attributes_of
from attrisk.analyses.recipe.learnable import Scored, is_beyond_learning
from attrisk.core import limits, seeds
from attrisk.data.records import BLOCK_ROWS, Split
from attrisk.data.sampling import Sample, labelled_records
from attrisk.data.secret import Secret, has_any_value
from attrisk.feed.preflight import Preflight
from attrisk.feed.rivals import Probe
from attrisk.feed.target import Target
from attrisk.formats.summary import Doubt, Querying, RecipeProof
from attrisk.models.diagnostics import ModelError
from attrisk.models.recipe import NoRecipe
from attrisk.models.regression import Regression
from attrisk.policy.doubts import doubt
from attrisk.queries.completion import Logs
from attrisk.references.answers import AnswerLog, digests, query_model
from attrisk.references.cohort import Cohort, CohortChoice, read_cohort
from attrisk.references.proof import PARTS, Proof, Prover, signal_of
from attrisk.references.refitting import Refitter, trainer_error
from attrisk.runtime.graph import Node, Step, together
from attrisk.runtime.pool import Shared
from attrisk.runtime.watchdog import doing
from attrisk.store.units import Checkpointed, RunContext

MOST_RECORDS = 1_000_000
MOST_CELLS = 1 << 27  # records times their columns and answers
ENOUGH_NON_MEMBERS = 5_000
QUERIES_IN_A_FIT = 30  # fitting a tree ensemble on a record takes about as long as so many queries
_WITHOUT_COPIES = 30_000  # records, for our own learners
_REMOTE_UNIT_RECORDS = 4_096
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

    cohort: Node[Cohort]
    own: Sequence[AnswerLog]
    """The model's answers about the cohort."""
    refitter: Refitter | None
    stored: RecipeProof
    doubts: Sequence[Doubt]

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
        self.audit, self.target, self.checked = audit, target.with_margins() or target, checked
        self.refitter: Refitter | None = None
        self.obstacle = ""
        """Why the recipe cannot be put to the proof."""
        try:
            self.refitter = audit.refitter(self.target)
        except NoRecipe as reason:
            self.obstacle = f"The model cannot be refitted, since {reason}. Give it a `trainer`."
        if audit.spec.membership and not audit.spec.membership.references and not audit.must_prove:
            self.obstacle = self.obstacle or "`membership.references` is 0."

        self.choice: CohortChoice | None = None
        """None without a holdout, when nothing can be done."""
        self.records = 0
        self._result: Step[TestedRecipe] | None = None
        if audit.table.sizes.get("holdout", 0) >= limits.SMALLEST_GROUP and self._is_needed:
            self._choose_cohort()

    @property
    def _is_ours(self) -> bool:
        return bool(self.refitter and self.refitter.is_proven)

    @property
    def _is_needed(self) -> bool:
        return bool(self.audit.spec.membership) or not self._is_ours

    def _choose_cohort(self) -> None:
        audit, target = self.audit, self.target
        spec, sizes = audit.spec, audit.table.sizes
        person = audit.person_key([*target.inputs, target.label])
        self.columns = list(
            dict.fromkeys([*target.inputs, target.label, *(self.refitter.columns if self.refitter else ())])
        )
        subgroups = [name for name in audit.subgroups if spec.membership]
        names = tuple(dict.fromkeys([*self.columns, *subgroups, *(person.names if person else ())]))

        # With a far larger holdout, the references would learn from far more records than the model did.
        useful = min(sizes["holdout"], max(2 * sizes["train"], ENOUGH_NON_MEMBERS))
        self.whole = sizes["train"] + useful
        most = self._most_records(len(names))
        outside = min(useful, max(most // 4, most - sizes["train"]))
        taken: dict[Split, int] = {"train": min(sizes["train"], most - outside), "holdout": outside}
        shares = {split: count / sizes[split] for split, count in taken.items()}
        self.choice = CohortChoice(
            names,
            target.label,
            target.task,
            person,
            shares,
            sizes["train"],
            spec.seed,
            self._needed_secrets(),
        )
        self.records = sum(taken.values())
        if shares["train"] < 1 and not self.obstacle:
            key = "membership.sample" if spec.membership else "sample"
            self.obstacle = f"Only a sample of the training split was taken. `{key}: {self.whole}` takes all."

    def _needed_secrets(self) -> dict[Split, Sequence[Secret]]:
        """Leave out the records that no attack asks about, unless the model may have been trained on them."""
        target, needed = self.target, self.checked.needed
        pool = labelled_records(self.audit.table, target.inputs, target.label)
        lacking = pool.take(~has_any_value(pool, needed)).take(slice(_PROBED))
        is_refused = len(lacking) and (target.is_remote or Probe(target, lacking).ask(lacking) is None)
        return {"train": needed if is_refused else (), "holdout": needed}

    def _most_records(self, columns: int) -> int:
        spec = self.audit.spec
        if self.audit.must_prove and spec.policy.max_membership is None:
            return self.whole
        if spec.membership:
            return spec.membership.sample or min(
                MOST_RECORDS, MOST_CELLS // (columns + spec.membership.references)
            )
        return self.whole if self.refitter and self.whole <= spec.sample else _WITHOUT_COPIES

    @property
    def query_units(self) -> int:
        return -(-self.records // (_REMOTE_UNIT_RECORDS if self.target.is_remote else BLOCK_ROWS))

    @property
    def local_seconds(self) -> float:
        """About how long a model in this process takes to answer about the cohort."""
        return 0 if self.target.is_remote else self.checked.seconds_per_query * self.records

    def seconds(self, *, timed: bool) -> float:
        """Estimate the model's answers and the first copy, which is mostly all that it takes."""
        if self.choice is None or self.refitter is None or self.obstacle or self._is_ours:
            return self.checked.seconds_per_query * self.records if timed else self.local_seconds
        copies = 1 + PARTS * self.refitter.is_users_own
        if not timed:
            return self.local_seconds * (1 + copies * QUERIES_IN_A_FIT / 2)
        with contextlib.suppress(ModelError):
            fitting = self.fit_seconds * self.audit.table.sizes["train"] / (self.records // 2)
            return self.checked.seconds_per_query * self.records + copies * (fitting + self.local_seconds)
        return self.checked.seconds_per_query * self.records

    @functools.cached_property
    def fit_seconds(self) -> float:
        """Time one reference model by trial fits on two small samples, and extend the line through those.

        A recipe that fails on a sample is tried on as many records as a reference gets, before that counts.
        """
        refitter, choice, half = self.refitter, self.choice, self.records // 2
        assert refitter is not None
        assert choice is not None

        def timed(size: int) -> float:
            records = Sample.of(self.audit.table, ["train"], size).records(choice.names)
            records = records.take(choice.task.of_labels(records[choice.label]) >= 0)
            started = time.perf_counter()
            with doing(f"A trial fit of {self.target.name!r}"):
                refitter.fit(records, seeds.derive(choice.seed, "trial"))
            return time.perf_counter() - started

        few, more = _TRIALS
        if half > more:
            with contextlib.suppress(ModelError):
                first, second = timed(few), timed(more)
                # The first also pays for imports, so the slope is taken to be at least half of the average.
                return second + max((second - first) / (more - few), second / more / 2) * (half - more)
        try:
            return timed(half)
        except ModelError as error:
            if refitter.is_users_own:
                raise trainer_error(self.target.name, error) from None
            raise

    @functools.cached_property
    def given(self) -> object:
        """Names the model and the cohort."""
        choice, columns = self.choice, self.audit.table.columns
        assert choice is not None
        chosen = choice.task, choice.person, choice.shares, choice.training_records, choice.seed
        needed = {split: [(one.name, one.values) for one in own] for split, own in choice.needed.items()}
        return self.target.key, chosen, needed, [columns[name] for name in self.columns]

    def result(self, run: RunContext) -> Node[TestedRecipe]:
        """Give the one step that runs the test, whoever asks first."""
        self._result = self._result or Step(self._run, run)
        return self._result

    async def _run(self, run: RunContext) -> TestedRecipe:
        assert self.choice is not None
        target, refitter, cohort = self.target, self.refitter, Step(read_cohort, run, self.choice)
        is_published = bool(self.audit.spec.membership)
        own = await together(
            query_model(run, target, self.query_units, self.given, cohort, is_published=is_published)
        )

        proof = None
        if refitter and refitter.is_proven:
            proof = Proof(refitter, "equal")
        elif refitter and not self.obstacle:
            proof = await Prover(run, target, self.given, cohort, own, self.choice.seed).prove(refitter)
        doubts = [proof.doubt] if proof and proof.doubt else []
        is_open = proof is None or (proof.doubt and proof.doubt.code != "trained-on-holdout")
        if is_open and await self._is_beyond_learning(run, cohort, own):
            doubts.append(doubt("holdout-too-easy"))
        doubts += self._weightless()
        run.attacking.advance()
        return TestedRecipe(cohort, own, proof.refitter if proof else refitter, self._stored(proof), doubts)

    def _weightless(self) -> list[Doubt]:
        table, name = self.audit.table, self.target.weight
        if name is None or table.columns[name].ends[0] > 0:
            return []
        weights, counts = table.distinct(name, "train")
        share = counts[weights == 0].sum() / counts.sum()
        return [doubt("weightless-records", share=share)] if share > _MOST_WEIGHTLESS else []

    async def _is_beyond_learning(
        self, run: RunContext, cohort: Node[Cohort], own: Sequence[AnswerLog]
    ) -> bool:
        target, task = self.target, self.target.task

        async def scored() -> Shared[Scored]:
            read = await cohort
            columns = [self.audit.table.columns[name] for name in target.inputs]
            amounts = (
                task.numbers(read.records[target.label]) / task.scale
                if isinstance(task, Regression)
                else None
            )
            inputs = attributes_of(columns, read.records)
            return Shared.of(
                Scored(inputs, read.labels, amounts, read.is_member, read.people, signal_of(target, own))
            )

        given = self.given, digests(own)
        name = f"our own learners in the place of {target.name}"
        return await Checkpointed(run, "fit", name, ("learnable", given), Step(scored), is_beyond_learning)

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
        return RecipeProof(
            model=name,
            proof=proof.kind,
            description=description,
            copies=proof.copies,
            distance=proof.distance,
            balancing=proof.refitter.balancing,
        )
