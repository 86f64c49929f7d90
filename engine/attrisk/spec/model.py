"""One entry of `models:`: where a model is, and what it cannot say about itself."""

import os
import re
from collections import Counter
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, model_validator

from attrisk import limits
from attrisk.spec.base import FilePath, Text
from attrisk.spec.endpoint import EndpointOptions, Url

Check: TypeAlias = Literal["accuracy", "batching", "categories", "overlap", "range", "version"]

_FUNCTION = re.compile(r"([\w./-]+\.py|\w+(\.\w+)*):[^\W\d]\w*(\.\w+)*")


def _distinct(values: tuple[str, ...]) -> tuple[str, ...]:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{value!r} is listed twice.")
    return values


def _check_function(text: str) -> str:
    if not _FUNCTION.fullmatch(text):
        raise ValueError("write it as module:function, such as scoring:predict.")
    return text


Distinct = Annotated[tuple[Text, ...], Field(min_length=1), AfterValidator(_distinct)]


class ModelSpec(EndpointOptions):
    """A model to audit. A plain string stands for its path, URL or `module:function`."""

    path: FilePath | None = None
    """A model file, or an MLflow model folder."""
    url: Url | None = None
    """An endpoint that serves the model."""
    function: Annotated[str, AfterValidator(_check_function)] | None = None
    """`module:function`. It takes a DataFrame, and returns probabilities or labels."""
    inputs: Distinct | None = None
    """The table's columns that the model takes, in its order. Needed only when it cannot name them."""
    classes: Annotated[Distinct, Field(min_length=2, max_length=limits.CLASSES)] | None = None
    """The labels that the model's classes 0, 1, 2 ... stand for. Needed only when it cannot name them."""
    categories: dict[Text, Distinct] = Field(default_factory=dict)
    """For a column, the values that the model was trained on, in the order of their codes."""
    waive: tuple[Check, ...] = ()
    """Checks that should only warn, because you know that this model is fed rightly."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, str | os.PathLike):
            return given
        text = os.fspath(given)
        if text.lower().startswith(("http://", "https://")):
            return {"url": text}
        return {"function" if _FUNCTION.fullmatch(text) else "path": text}

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(source is not None for source in (self.path, self.url, self.function)) > 1:
            raise ValueError("give only one of path, url and function.")
        for key, field in EndpointOptions.model_fields.items():
            if self.url is None and getattr(self, key) != field.default:
                raise ValueError(f"{key} applies only to an endpoint, and this model has no url.")
        return self
