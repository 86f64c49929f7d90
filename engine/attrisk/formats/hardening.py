"""`harden.json`: the candidates that were tried, and the confirmation of the one that was chosen."""

from typing import Literal, TypeAlias

from pydantic import JsonValue

from attrisk.formats import Document
from attrisk.formats.summary import Check, Estimate, Outcome, RecipeProof

Prospect: TypeAlias = Literal["promising", "leaks", "unclear", "not-audited", "too-costly", "unusable"]
"""What the search expects the confirming audit to say about a candidate."""


class Usefulness(Document):
    """A model's score, where higher is better, and how far it lies below the original's."""

    score: Estimate
    loss: Estimate


class Tried(Document):
    """One candidate, as the search saw it: fitted on two thirds of the training split, tested on the rest."""

    name: str
    ladder: str
    """Candidates of one ladder differ only in how strict their settings are."""
    rung: int
    """From 0, which has the original's settings, to the strictest."""
    settings: dict[str, JsonValue]
    without: tuple[str, ...]
    answers: str | None
    """How its answers are coarser than the original's."""
    prospect: Prospect
    usefulness: Usefulness | None
    """None if it could not be measured, or a few people make up most of it."""
    checks: tuple[Check, ...]
    """Empty unless it was audited."""
    problem: str | None
    """Why it is unusable."""


class GroupUsefulness(Document):
    """What the change costs the people in one subgroup, or with one sensitive value."""

    description: str
    n: int
    before: Estimate
    after: Usefulness


class ClassFigures(Document):
    """How one model treats one class."""

    share: float
    """Of all records, those that it gives this label."""
    recall: float
    precision: float | None
    """None if it gives the label to too few."""
    mean_score: float | None
    """Its mean probability of the class. None without probabilities."""
    calibration_error: float | None
    """How far that lies from the true share, on average over ten groups of like scores."""


class ClassUsefulness(Document):
    """What the change does to one class."""

    name: str
    n: int
    true_share: float
    before: ClassFigures
    after: ClassFigures


class Confirmation(Document):
    """One candidate, fitted on the whole training split and audited in full."""

    candidate: str
    outcome: Outcome
    checks: tuple[Check, ...]
    is_too_costly: bool
    """It loses more than `max_loss` allows."""
    before: Estimate | None
    """The original's score."""
    after: Usefulness | None
    groups: tuple[GroupUsefulness, ...]
    obstacles: tuple[str, ...]
    """What stands between it and the policy."""
    classes: tuple[ClassUsefulness, ...] = ()
    thresholds: tuple[float, ...] | None = None
    """One for each class, if they were moved. A label is the class whose score over its own is highest."""
    losses: tuple[str, ...] = ()
    """How it no longer does the original's job, by more than `max_recall_loss` allows."""

    @property
    def is_passed(self) -> bool:
        return self.outcome in ("met", "accepted") and not (self.is_too_costly or self.losses)


class Guarantee(Document):
    """What differential privacy proves about a model's file and its answers."""

    epsilon: float
    delta: float
    unit: Literal["person", "record"]
    """What may be added or removed: all the records with one value of `data.person`, or else one record."""
    max_membership: float
    """No attack finds more of the members, or of any group of them, at 1% false positives."""


class Draw(Document):
    """One fit of private boosting, which is kept so that its noise is never drawn again."""

    categories: dict[str, tuple[str, ...]]
    """By the column. These are the booster's first features."""
    numbers: tuple[str, ...]
    """The columns that are its other features."""
    classes: tuple[bool | int | float | str, ...] | None
    booster: str | None
    """In XGBoost's JSON format. None if there were too few people to learn anything."""


class Hardening(Document):
    """The result of `attrisk harden`."""

    format_version: Literal[1] = 1
    name: str
    outcome: Literal["unchanged", "hardened", "none"]
    exit_status: int
    scorer: str
    max_loss: float | str | None
    budget: int
    before: tuple[Check, ...]
    """The original's checks."""
    before_folder: str = "before"
    """The run folder of the original's audit, from this one."""
    candidates: tuple[Tried, ...] = ()
    shortlist: tuple[str, ...] = ()
    """The candidates to confirm, in order. It is fixed before the first is confirmed."""
    confirmations: tuple[Confirmation, ...] = ()
    measured_on: Literal["holdout", "search", "train"] = "holdout"
    """Where their usefulness and whom they flag were measured.

    `search` is the search's third of the training split, with both recipes fitted on the other two thirds.
    `train` is for a model that was only scrubbed, or has a guarantee.
    """
    code: tuple[str, ...] = ()
    """Lines of Python that make the same change in the user's own training code."""
    code_after_fit: tuple[str, ...] = ()
    """The lines that follow the fit, if thresholds were moved and that cannot be done before."""
    recipe: RecipeProof | None = None
    """How it was verified that the original can be fitted again."""
    model_file: str | None = None
    model_sha256: str | None = None
    """That file's checksum, if it has a guarantee."""
    guarantee: Guarantee | None = None
    """None unless a model is handed back that was trained with `harden.guarantee`."""
    conditions: tuple[str, ...] = ()
    """What to know before shipping the model that is handed back."""
    obstacles: tuple[str, ...] = ()
    """Why no model is handed back."""
    notes: tuple[str, ...] = ()

    @property
    def last(self) -> Confirmation | None:
        """The confirmation that decided."""
        return self.confirmations[-1] if self.confirmations else None
