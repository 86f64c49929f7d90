"""`summary.json`: the findings, the policy's result and all else that a report shows, as aggregates only.

Every figure of a finding is an MCC unless its name says otherwise. One that was not measured, is undefined,
or would describe fewer than `limits.SMALLEST_GROUP` people is None.

Where a person has several records, each counts for a part of one, so `n` and the other counts are of people.
"""

import datetime
from collections.abc import Mapping
from typing import Literal, TypeAlias

from pydantic import Field, JsonValue

from attrisk.core.errors import ExitStatus
from attrisk.core.text import quoted
from attrisk.formats import Document
from attrisk.spec.audit import Release
from attrisk.spec.model import ModelSpec
from attrisk.spec.policy import LimitName

Verdict: TypeAlias = Literal["memorised", "inferable", "not-assessed", "none-detected", "inconclusive"]
MembershipVerdict: TypeAlias = Literal["identifiable", "not-assessed", "none-detected", "inconclusive"]
AnyVerdict: TypeAlias = Verdict | MembershipVerdict
GroupKind: TypeAlias = Literal["case", "label", "subgroup", "intersection", "slice"]
ReportedRole: TypeAlias = Literal["exposure", "baseline", "informed", "observed"]

Strangers: TypeAlias = Literal["holdout", "references"]
"""Whom members were set against: the holdout's people, or themselves, in references that lacked them."""

Outcome: TypeAlias = Literal["met", "breached", "undecided", "accepted"]

METHOD = 2
"""Counts the changes in how findings are measured. Not every figure can be compared across two methods."""


class Estimate(Document):
    """A figure with its 95% interval, which holds together with those that it is compared with."""

    value: float
    low: float
    high: float

    @property
    def abs_bound(self) -> float:
        """The upper bound of the absolute value."""
        return max(self.high, -self.low)

    def bare(self) -> "Estimate":
        """Copy the figure and its interval alone."""
        return Estimate(value=self.value, low=self.low, high=self.high)

    def __str__(self) -> str:
        return f"{self.value:z.2f} ({self.low:z.2f} to {self.high:z.2f})"


class Strongest(Estimate):
    """The largest figure among several attacks or scenarios, and where it was reached."""

    attack: str
    unknown: tuple[str, ...] = ()
    exact: bool = True
    """False when the answers come from a sample of the grid."""
    floor: float
    """The lowest lower bound of the figures compared."""
    ceiling: float
    """The lowest upper bound of the figures compared. Below 0, some guess is reliably wrong."""

    @property
    def abs_bound(self) -> float:
        return max(self.high, -self.floor)


class Performance(Document):
    """One attack on one split. Rates refer to the positive value, or are macro averages."""

    n: int
    mcc: Estimate | None
    accuracy: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    fpr: float | None
    g_mean: float | None
    tied: float
    """The share of guesses that the seeded hash decided."""
    confusion: tuple[tuple[int, ...] | None, ...]
    """Counts of the stored guesses, as [true value][guess]. The figures count a tie by its expectation."""


class AttackResult(Document):
    """One attack in one scenario."""

    attack: str
    role: ReportedRole
    train: Performance | None
    holdout: Performance | None
    memorisation: Estimate | None
    """Training minus a holdout of the same mix, cross-fitted where the attack learns."""
    auc: float | None = None
    top_precision: float | None = None
    """Precision among the 1% of records that the attacker is surest of."""
    surest: tuple[tuple[float, float], ...] = ()
    """For an attacker who picks the training records that it is surest of, (share attacked, accuracy)."""


class Group(Document):
    """Some of the training records, beside what can be inferred about them without the model."""

    kind: GroupKind
    group_by: str
    group: str
    description: str
    """Such as "sex = Female and race = Black"."""
    n: int
    """For a slice, the records in the half that confirmed it, which all its figures come from."""
    exposure: Strongest | None
    accuracy: float | None
    """Of the attack that reached `exposure`."""
    majority: float
    """The accuracy of always guessing the group's commonest value."""
    imputation: Estimate | None
    label_rule: Estimate | None
    excess: Estimate | None
    """Exposure minus the stronger baseline."""
    disparity: Estimate | None
    """Exposure minus the same attack's on all other records."""
    target_accuracy: float | None
    case_1: int | None
    case_1_right: int | None
    target_error: float | None = None
    """A regressor's root mean squared error. It has no accuracy."""


class Value(Document):
    """One sensitive value in the training split."""

    value: str
    n: int
    advantage: Strongest | None
    """Recall minus false-positive rate."""


class HotSpot(Document):
    """A value or a group whose lower bound is above the margin."""

    kind: Literal["value"] | GroupKind
    name: str
    n: int
    exposure: Strongest
    """For a value, its advantage."""


class Querying(Document):
    """How a scenario's answers were obtained."""

    method: str
    exact: bool
    """False when the answers come from a sample of the grid."""
    logical: int
    physical: int


class AttackSet(Document):
    """The Case 1 records, as the training set of the attack that learns from them."""

    size: int
    """The Case 1 records that the ensemble learnt from."""
    importances: dict[str, float] = Field(default={})
    degenerate: str | None = None
    """Why no ensemble could be trained."""


class Giveaway(Document):
    """A known column that tells the sensitive value by itself."""

    column: str
    strength: float
    """The MCC of guessing from this column alone."""


class GroupGap(Document):
    """Memorisation in a group, in a slice that a search found, or of one sensitive value's advantage."""

    kind: Literal["label", "subgroup", "tail", "slice", "value"]
    group_by: str
    group: str
    n: int
    """For a slice, the sampled training records in it."""
    memorisation: Strongest

    @property
    def description(self) -> str:
        return f"{self.group_by} = {self.group}"


class Certainty(Document):
    """The training records whose true value stands out most in the model's answers, against the holdout's."""

    description: str | None
    """The label that they have, such as "income = >50K"; None when they have any."""
    n: int
    ratio_low: float
    """The lower bound of how many times as often a training record stands out so far as a holdout record."""


class Scenario(Document):
    """What attackers who lack the `unknown` columns achieve."""

    unknown: tuple[str, ...]
    exact: bool
    querying: Querying | None
    exposure: Strongest | None
    memorisation: Strongest | None
    added: Strongest | None
    imputation: Estimate | None
    label_rule: Estimate | None
    attacks: tuple[AttackResult, ...]
    skipped: dict[str, str]
    """Why the model does not allow an attack."""
    attacks_left_out: tuple[str, ...]
    """Exposure attacks that the model allows and that did not run."""
    values: tuple[Value, ...]
    groups: tuple[Group, ...]
    small_values: int
    """How many values occur, but too rarely to show."""
    small_groups: dict[str, int]
    """How many groups of each subgroup column occur, but too rarely to show."""
    small_exposed: bool
    """Whether some value or subgroup too small to show is clearly more exposed than the whole."""
    case_1: int | None
    case_1_right: int | None
    attack_set: AttackSet | None
    linked: tuple[str, ...] = ()
    """The inputs that moved with each candidate. The attacker does not know them."""
    is_used: bool = True
    """False when no candidate changed any answer, so that exposure is exactly 0; and through hints."""
    through_hints: bool = False
    """Its `linked` inputs only hint at a column that the model lacks. It counts for memorisation alone."""
    added_on_train: Estimate | None = None
    """Informed minus imputation on the training split, before the holdout's is taken off."""
    group_gaps: tuple[GroupGap, ...] = ()
    certainty: Certainty | None = None


class WhatIf(Document):
    """Exposure if the model answered differently."""

    change: str
    exposure: Strongest | None


class SweepPoint(Document):
    """One attack with some columns hidden."""

    attack: str
    hidden: tuple[str, ...]
    mcc: Estimate | None
    exact: bool


class CurvePoint(Document):
    """Imputation by an attacker who has this many labelled records."""

    labelled: int
    mcc: Estimate | None


class Finding(Document):
    """What one model gives away about one sensitive column. Its three numbers are the worst scenario's."""

    model: str
    sensitive: str
    verdict: Verdict
    reasons: tuple[str, ...]
    """Sentences that say why the verdict is what it is."""
    not_tested: tuple[str, ...]
    more_records: int | None
    """When inconclusive, about how many more training records would decide it, if any number would."""
    exposure: Strongest | None
    memorisation: Strongest | None
    added: Strongest | None
    imputation: Estimate | None
    """Under full knowledge, as is `label_rule`. Neither needs the model."""
    label_rule: Estimate | None
    hot_spots: tuple[HotSpot, ...]
    """The most exposed first."""
    is_input: bool
    """Whether the model takes the sensitive column."""
    values: tuple[str, ...]
    """In the order of the confusion matrices. One that is too rare to name reads `(rare)`."""
    positive: str | None
    records: dict[str, int]
    """How many were attacked in each split."""
    left_out: dict[str, int]
    """How many in each split lack a label or a sensitive value."""
    target_accuracy: dict[str, float]
    shifted: tuple[str, ...]
    """Columns in which the holdout differs from the training split."""
    giveaways: tuple[Giveaway, ...]
    twins: tuple[str, ...] = ()
    """Inputs of the model that help to determine the sensitive value, and that no attack varied."""
    scenarios: tuple[Scenario, ...]
    """Full knowledge first."""
    what_ifs: tuple[WhatIf, ...]
    sweep: tuple[SweepPoint, ...]
    imputation_curve: tuple[CurvePoint, ...]
    people: dict[str, int] = Field(default={})
    """How many people each split's records are of. Empty when each record counts as a person."""
    blank_of: str | None = None
    """For a finding on who left a column blank, that column."""
    reweighted: bool = False
    """The splits differ in their mix of labels or values, or the training split repeats records."""
    gaps: tuple[str, ...] = ()
    """Attacks that were due and did not fit the spec's budget. With any, no limit is met."""
    holdout_doubts: tuple[str, ...] = ()
    """Signs that the holdout may hide memorisation. With any, `max_memorisation` is not met."""
    target_error: dict[str, float | None] = Field(default={})
    """A regressor's root mean squared error on each split; None where a few people make up most of it."""
    evidence: Strangers = "holdout"
    """What memorisation, added leakage and the groups' gaps were measured against."""
    references: int = 0
    """Between how many reference models."""

    @property
    def is_used(self) -> bool:
        """Whether the model's answers move with the column, or with the inputs that follow from it."""
        return (self.is_input or bool(self.linked)) and any(one.is_used for one in self.scenarios)

    @property
    def linked(self) -> tuple[str, ...]:
        """The inputs that moved with the column in any scenario."""
        return tuple(dict.fromkeys(name for scenario in self.scenarios for name in scenario.linked))


class Share(Estimate):
    """A share of people, with its 95% interval."""

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


class MembershipAttackResult(Document):
    """How well one attack tells members from non-members."""

    attack: str
    description: str
    tpr: Share
    """The share of members found at 1% false positives."""
    strict_tpr: Share | None
    """The same at 0.1%, where there are 3,000 non-members."""
    auc: Estimate
    roc: tuple[tuple[float, float], ...]
    """Points of the ROC curve that some threshold reaches, as (false-positive rate, share found)."""


class MembershipGroup(Document):
    """The people with a record of one label or sensitive value, in a subgroup, or in a number's tail."""

    kind: Literal["label", "subgroup", "value", "tail"]
    group_by: str
    group: str
    members: int
    non_members: int | None
    """None when they are too few to show. So are the attack and its figure."""
    attack: str | None
    tpr: Share | None
    """At 1% false positives within the group."""

    @property
    def description(self) -> str:
        return f"{self.group_by} = {self.group}"


class References(Document):
    """The reference models: copies of a model's recipe, each fitted without a part of the people."""

    count: int
    records: int
    """How many each was fitted on, on average."""
    recipe: str
    """Where their settings come from."""
    accuracy: dict[str, float]
    """On the records that they were fitted on, as `train`, and on those that they were not, as `holdout`."""


class MembersFound(Document):
    """What the attacks find, against one kind of stranger."""

    attack: str | None = None
    """The attack that finds most members."""
    tpr: Share | None = None
    """The share that it finds at 1% false positives. The interval allows for the choice of attack."""
    auc: Estimate | None = None
    attacks: tuple[MembershipAttackResult, ...] = ()
    explained: float | None = None
    """If the baseline shows that the holdout differs, the most that it may find."""
    groups: tuple[MembershipGroup, ...] = ()
    members: int = 0
    non_members: int = 0
    """Between references, each member is one too."""


class Membership(MembersFound):
    """Whether somebody can tell who was in one model's training data. Those people are its members."""

    model: str
    verdict: MembershipVerdict
    reasons: tuple[str, ...]
    """Sentences that say why the verdict is what it is."""
    evidence: Strangers = "holdout"
    """What the figures were measured against. Between references they are about the way it was trained."""
    on_holdout: MembersFound | None = None
    """Beside the references' figures, the model's own against its holdout. Those can only convict it."""
    most_exposed: Share | None = None
    """The share found of the hundredth of the members whom other references show to be most exposed."""
    small_groups: tuple[str, ...] = ()
    """The columns by which some members are in a group that is too small to have a figure."""
    small_exposed: tuple[str, ...] = ()
    """Those of them by which an attack finds most of these members."""
    baseline: MembershipAttackResult | None = None
    """An attacker who sees no model, and so finds only how the two splits differ."""
    by_person: bool = False
    """Whether some people have several records, which the attacks then judge together."""
    accuracy: dict[str, float] = Field(default={})
    """The model's own, on each split."""
    references: References | None = None
    doubts: tuple[str, ...] = ()
    """Why a stronger attack may find more. With any, `max_membership` is not met."""
    notes: tuple[str, ...] = ()
    """Which records were left out."""
    tolerance: float | None = None
    """For a regressor, how near an answer must lie to count towards the accuracies here."""
    error: dict[str, float | None] = Field(default={})
    """A regressor's root mean squared error on each split."""


class FileAudit(Document):
    """What attacks on one model's file find, with no query."""

    model: str
    release: Release
    """In a `service` they limit nothing."""
    found: MembersFound | None = None
    """None unless membership is tested."""
    evidence: Strangers | None = None
    """What its members were set against. With None the figures are upper bounds."""


class StoredInModel(Document):
    """A part of a model that gives people away to whoever gets its file, or that cannot be looked into."""

    model: str
    part: str
    """Its class, such as `KNeighborsClassifier`, or a file in its folder."""
    kind: Literal["records", "values", "thresholds", "counts", "leaves", "unread", "small-leaves"]
    """The last is only in summaries from before version 0.3."""
    count: int = 0
    """How many records it stores, how many members it points to, or how many leaves describe fewer than 5."""
    attributes: tuple[str, ...] = ()
    """Where in the part."""
    columns: tuple[str, ...] = ()
    """Those by which it points to most members."""
    what: str = ""
    """What could not be read."""

    @property
    def sentence(self) -> str:
        part = f"The {self.part} in “{self.model}”" + (
            f" ({', '.join(self.attributes[:3])})" if self.attributes else ""
        )
        columns = f", most of all by {quoted(self.columns)}" if self.columns else ""
        return {
            "records": f"{part} holds {self.count:,} training records, or something of each.",
            "values": f"{part} lists rare values of {self.count:,} members{columns}.",
            "thresholds": f"{part} has thresholds that point to {self.count:,} or more members{columns}.",
            "counts": f"{part} keeps exact counts in its leaves, from which members can be worked out.",
            "leaves": f"{part} has values in its leaves from which members can be worked out.",
            "unread": f"{part} holds {self.what}. That may give people away, and could not be looked into.",
            "small-leaves": f"{part} has {self.count:,} leaves of fewer than 5 training records.",
        }[self.kind]


class Acceptance(Document):
    """Who accepted a risk, why, and until when."""

    reason: str
    by: str
    until: datetime.date
    instead_of: Outcome
    """The outcome without it."""


class AboutModel(Document):
    """Something about one model and sensitive column, or about the model's membership."""

    model: str
    sensitive: str | None
    """None for membership."""

    @property
    def topic(self) -> str:
        return "(membership)" if self.sensitive is None else self.sensitive


class Doubt(Document):
    """Something that figures do not show, and that bears on a limit, a verdict or a release."""

    code: str
    facts: dict[str, JsonValue] = Field(default={})
    sentence: str
    limit: LimitName | None = None
    """The one limit that it was raised against; None for all that its code blocks."""


class Remedy(Document):
    """One thing to do."""

    code: str
    facts: dict[str, JsonValue] = Field(default={})
    sentence: str


class Check(AboutModel):
    """One limit held against one finding, or against a model's membership."""

    analysis: str = ""
    """Several may be held against one limit."""
    limit: LimitName
    at_most: float
    outcome: Outcome
    measured: Estimate | None
    reason: str
    more_records: int | None = None
    """When undecided, about how many more training records would decide it, with any holdout grown too."""
    doubts: tuple[str, ...] = ()
    """The codes of the doubts that leave it undecided."""
    acceptance: Acceptance | None = None
    """The signed exception for a limit that is not met. If the outcome is not `accepted`, it has lapsed."""

    @property
    def topic(self) -> str:
        return "(file)" if self.analysis == "file" else super().topic


class Ruling(AboutModel):
    """What follows from one analysis's evidence about one model, and one sensitive column if it has one."""

    analysis: str
    subject: str
    """What it is about, as a sentence names it."""
    verdict: AnyVerdict | None
    """None where nothing was attacked."""
    lead: str
    meaning: str
    """With `lead`, the verdict in plain words."""
    reasons: tuple[str, ...]
    more_records: int | None
    doubts: tuple[Doubt, ...]
    checks: tuple[Check, ...]
    remedies: tuple[Remedy, ...]
    """The surest step first."""

    @property
    def topic(self) -> str:
        return self.analysis if self.sensitive is None else self.sensitive


class PolicyResult(Document):
    """Whether the models may ship. A breach outranks undecided, and that outranks an accepted risk."""

    outcome: Outcome
    checks: tuple[Check, ...]

    @property
    def exit_status(self) -> ExitStatus:
        statuses = {
            "met": ExitStatus.DONE,
            "accepted": ExitStatus.DONE,
            "breached": ExitStatus.BREACHED,
            "undecided": ExitStatus.UNDECIDED,
        }
        return statuses[self.outcome]


class Standing(Document):
    """One model's accuracy against its leakage, beside the others in the audit."""

    model: str
    sensitive: str
    verdict: Verdict
    accuracy: Estimate | None
    accuracy_on: Literal["train", "holdout"]
    exposure: Strongest | None
    memorisation: Strongest | None
    beaten_by: tuple[str, ...]
    """Models that are at least as accurate on the holdout and clearly less exposed."""
    error: float | None = None
    """A regressor's root mean squared error, on the same split as a classifier's accuracy."""


class AllRight(Document):
    """How often one attack guesses every sensitive column of a record at once, knowing none of them."""

    model: str
    sensitive: tuple[str, ...]
    attack: str
    n: int
    share: Estimate
    majority: float
    """The share of records with the commonest combination of values."""


class Attacker(Document):
    """What an attack declares."""

    attack: str
    description: str
    grants: tuple[str, ...]
    """What it has beyond each person's known attributes and label."""


class Feed(Document):
    """How it was verified that a model is given its inputs as it was trained on them."""

    model: str
    proof: Literal["saved-answers", "own-rows", "none"]
    records: int
    """On how many records its answers were compared."""
    description: str
    doubts: tuple[str, ...] = ()
    """Signs that it is fed wrongly. With any, no limit counts as met."""


class RecipeProof(Document):
    """How it was verified that a model can be fitted again as it was trained."""

    model: str
    proof: Literal["equal", "alike", "none"]
    """A copy gives its very answers, or it looks like one more of several copies, or neither is shown."""
    description: str
    copies: int = 0
    distance: float | None = None
    """How far it lies from the copies, as a multiple of how far they lie from each other."""
    balancing: Literal["mean", "commonest"] | None = None
    """It was found to have weights that balance its classes, with 1 as the mean or the commonest class's."""
    includes_holdout: bool = False
    """It was found to be fitted on both splits, and was proven so. The holdout's people are members."""


class AuditedFile(Document):
    """A file that was read."""

    role: str
    """`train`, `holdout`, or `model` and the model's name."""
    name: str
    size: int
    """In bytes."""
    sha256: str
    """As `sha256sum` prints it."""


class InMLflow(Document):
    """Where in MLflow a model came from."""

    address: str
    """Of the one version that was audited, such as `models:/risk/3`."""
    asked: str
    """As the spec gives it, such as `models:/risk@champion`."""

    def __str__(self) -> str:
        return self.address if self.asked == self.address else f"{self.address}, asked for as {self.asked}"

    @staticmethod
    def among(models: Mapping[str, ModelSpec]) -> "dict[str, InMLflow]":
        pinned = ((name, one.path, one.asked) for name, one in models.items())
        return {name: InMLflow(address=path, asked=asked) for name, path, asked in pinned if path and asked}


class Provenance(Document):
    """What was audited, and with what."""

    seed: int = 0
    hashes: dict[str, str] = Field(default_factory=dict)
    versions: dict[str, str] = Field(default_factory=dict)
    date: datetime.date | None = None
    """The day on which the run began, in UTC."""
    model_types: dict[str, str] = Field(default_factory=dict)
    """What each model is, such as "scikit-learn RandomForestClassifier"."""
    files: tuple[AuditedFile, ...] = ()
    """The files of the tables and models. What was given in memory or as an endpoint has none."""
    mlflow: dict[str, InMLflow] = Field(default_factory=dict)
    """For each model whose path is a `models:/` or `runs:/` address."""


class Summary(Document):
    """The result of a run."""

    format_version: Literal[1] = 1
    name: str
    findings: tuple[Finding, ...]
    policy: PolicyResult | None
    """None when the spec sets no limit."""
    warnings: tuple[str, ...]
    margin: float
    comparison: tuple[Standing, ...]
    """Empty unless there are several models."""
    all_right: tuple[AllRight, ...]
    """Empty unless there are several sensitive columns."""
    attackers: tuple[Attacker, ...]
    logical_queries: int
    physical_queries: int
    provenance: Provenance
    feeds: tuple[Feed, ...] = ()
    """One for each model. The first release did not record them."""
    recipes: tuple[RecipeProof, ...] = ()
    """One for each model, if membership is tested or memorisation is limited."""
    method: int = 1
    """How the findings were measured."""
    membership: tuple[Membership, ...] = ()
    """One for each model, if the spec asks for it."""
    files: tuple[FileAudit, ...] = ()
    """One for each model."""
    stored_in_models: tuple[StoredInModel, ...] = ()
    rulings: tuple[Ruling, ...] = ()
    """One for each finding, and for each other thing that was tested of a model."""

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.DONE if self.policy is None else self.policy.exit_status
