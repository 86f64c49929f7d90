"""The `harden:` section, which only `attrisk harden` reads."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, PlainSerializer, PlainValidator, model_validator

from attrisk.spec.sections import AsName, FunctionOrName, Section, Text, Texts, as_list

_PERCENTAGE = re.compile(r"(\d+\.?\d*|\.\d+) ?%")


def _check_loss(given: Any) -> float | str:
    if isinstance(given, str) and _PERCENTAGE.fullmatch(given.strip()):
        return given.strip()
    if isinstance(given, bool) or not isinstance(given, int | float) or not 0 <= given < float("inf"):
        raise ValueError("give a number in the scorer's units, such as 0.01, or a percentage, such as 2%")
    return float(given)


def _check_scorer(given: Any) -> Any:
    if not isinstance(given, str) and not callable(given):
        raise ValueError("give the name of a scikit-learn scorer, such as roc_auc, or module:function")
    return given


def _check_estimator(given: Any) -> Any:
    if isinstance(given, type) or not hasattr(given, "fit"):
        raise ValueError("give an estimator object, which only Python can. In a spec file, use `trainer`")
    return given


_Scorer = Annotated[Any, PlainValidator(_check_scorer, json_schema_input_type=str), AsName]
_Estimator = Annotated[Any, PlainValidator(_check_estimator, json_schema_input_type=None), AsName]
_Loss = Annotated[
    float | str,
    PlainValidator(_check_loss, json_schema_input_type=float | str),
    PlainSerializer(lambda loss: loss),
]


class CandidateSpec(Section):
    """A model that you want tried beside the ladders. It is the original, but for what is given here."""

    name: Text | None = None
    """What the report calls it."""
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """Settings to change, by the names that `set_params` takes. A pipeline's step may be left off."""
    without: Texts = ()
    """Inputs to leave out."""
    trainer: FunctionOrName | None = None
    """`module:function`. `fit(X, y, seed)` returns another model."""
    estimator: _Estimator | None = None
    """In Python, an estimator to copy and fit."""

    @model_validator(mode="before")
    @classmethod
    def _from_object(cls, given: Any) -> Any:
        if hasattr(given, "fit"):
            return {"estimator": given}
        return {"trainer": given} if isinstance(given, str) or callable(given) else given

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        ways = sum([bool(self.settings), self.trainer is not None, self.estimator is not None])
        if ways > 1:
            raise ValueError("give only one of `settings`, `trainer` and `estimator`")
        if not ways and not self.without:
            raise ValueError("it changes nothing. Give `settings`, `without` or `trainer`")
        return self


class HardenSpec(Section):
    """How to search for a model that meets the policy."""

    model: Text | None = None
    """Which of several `models` to harden."""
    guarantee: Annotated[bool, Field(strict=True)] = False
    """Train a new model with differential privacy, so that the policy's limits on membership are proven."""
    scorer: _Scorer | None = None
    """A scikit-learn scorer's name, or `module:function`. The default is AUC, or a regressor's RMSE."""
    max_loss: _Loss | None = None
    """The most usefulness that may be lost: a number in the scorer's units, or a percentage such as `2%`."""
    max_recall_loss: Annotated[float, Field(ge=0, le=1)] = 0.25
    """The largest share of any class's recall that may be lost, or by which a regressor's mean may stray.

    With 1, no threshold is moved.
    """
    budget: Annotated[int, Field(ge=2, le=200, strict=True)] = 12
    """The most candidates to audit in the search."""
    candidates: Annotated[tuple[CandidateSpec, ...], BeforeValidator(as_list)] = ()
    """Your own candidates. They are audited first."""

    @model_validator(mode="after")
    def _has_budget_for_the_listed(self) -> Self:
        if len(self.candidates) >= self.budget:
            needed = len(self.candidates) + 1
            raise ValueError(f"the original and your candidates take {needed} audits. Raise `budget`")
        return self

    def allowed_loss(self, score: float) -> float:
        """Work out how much may be lost from the original's score."""
        if isinstance(self.max_loss, str):
            return abs(score) * float(self.max_loss.rstrip(" %")) / 100
        return float("inf") if self.max_loss is None else self.max_loss
