"""The `membership:` section."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from attrisk.spec.sections import Section


class MembershipSpec(Section):
    """How to test whether somebody can tell who was in the training data."""

    references: Annotated[int, Field(ge=0, le=256)] = 8
    """How many reference models to fit: an even number. With 0 a model can fail, but not be cleared."""
    sample: Annotated[int, Field(ge=1_000)] | None = None
    """The most records that take part. The default is a million, or fewer if the table is wide."""

    @field_validator("references", mode="before")
    @classmethod
    def _is_a_count(cls, given: Any) -> Any:
        if isinstance(given, bool):
            raise ValueError("give a number, such as 8")
        return given

    @field_validator("references")
    @classmethod
    def _is_even(cls, count: int) -> int:
        if count % 2:
            raise ValueError(
                f"reference models are fitted in pairs. Give an even number, such as {count + 1}"
            )
        return count
