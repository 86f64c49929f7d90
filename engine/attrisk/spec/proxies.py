"""The `proxies:` section: how to look for columns that stand in for private ones."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field, StringConstraints

from attrisk.spec.base import Section, Text

Status: TypeAlias = Literal["private", "potentially-private", "review", "not-flagged"]


class Override(Section):
    """A status set by the user's judgement."""

    status: Status
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    """Why. It is printed beside the status."""


class ProxySpec(Section):
    """Settings of the search for potentially private columns."""

    attack: bool = False
    """In an audit, also attack every potentially private column that a model takes as input."""
    exclude: tuple[Text, ...] = ()
    """Columns to leave out of the search."""
    overrides: dict[Text, Override] = Field(default_factory=dict)
    """Statuses set by judgement, for each column by name."""
    threshold: Annotated[int, Field(ge=0, le=8)] = 5
    """A pair is relevant when its distance, in either direction, is at most this."""
    bins: Annotated[int, Field(ge=2, le=100)] = 5
    """How many equally filled levels a continuous column is cut into."""
    chi_square: Literal["cramers-v", "raw"] = "cramers-v"
    """What the chi-square filter ranks by. The raw statistic favours columns with many values."""
    absolute_rules: bool = True
    """Drop pairs that may be noise, and keep strong pairs whatever their distance."""
