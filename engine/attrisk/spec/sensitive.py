"""One entry of `sensitive:`: a column to infer, its values, and the inputs that follow from it."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from attrisk.core import limits
from attrisk.spec.policy import Limits
from attrisk.spec.sections import FunctionOrName, Section, Text, Texts

_Names = Annotated[tuple[Text, ...], Field(min_length=1)]
_BinCount = Annotated[int, Field(ge=2, le=limits.SECRET_VALUES)]
_BinEdges = Annotated[tuple[FiniteFloat, ...], Field(min_length=1)]


class SensitiveSpec(Section):
    """A sensitive column. A plain string stands for its name."""

    column: Text
    """The column, or a name for the group given by `one_hot`."""
    positive: Text | None = None
    """Of two values, the one that precision and recall refer to. The default is the rarer."""
    bins: _BinCount | _BinEdges | Literal["each"] | None = None
    """For numbers: how many equally filled bins, or where each bin but the first starts, or `each`."""
    merge: dict[Text, _Names] | None = None
    """Values that count as one, under a new name. Values that are not listed stay as they are."""
    one_hot: _Names | Literal[True] | None = None
    """The columns that encode it, one for each value. `true` takes those named `<column>_<value>`."""
    linked: Texts = ()
    """Inputs that follow from it, such as BMI from weight. They are unknown, and move with each candidate."""
    recompute: FunctionOrName | None = None
    """`module:function`. It takes a DataFrame that holds a candidate, and gives it back with the linked
    columns worked out again."""
    policy: Limits | None = None
    """This column's own limits. Each replaces the policy's limit of the same name."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str | int) else given

    @model_validator(mode="after")
    def _one_way_to_group(self) -> Self:
        if self.bins is not None and (self.merge or self.one_hot):
            raise ValueError("`bins` cannot go with `merge` or `one_hot`. Keep one of them")
        return self
