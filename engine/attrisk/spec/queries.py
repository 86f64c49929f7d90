"""The `queries:` section: how much may be asked and logged."""

from pydantic import NonNegativeInt, PositiveInt

from attrisk.spec.base import Section

DEFAULT_BUDGET = 100_000_000


class QuerySpec(Section):
    """Limits on the fan-out."""

    budget: PositiveInt = DEFAULT_BUDGET
    """The most queries to send for one model, sensitive column and scenario. A larger grid is sampled."""
    log_each_up_to: NonNegativeInt = 1_000_000
    """A scenario of at most this many queries, and within the budget, logs each one beside the tallies."""
    unknown_as_missing: bool = False
    """Send unknown columns as missing values instead of enumerating them."""
    shortcuts: bool = True
    """Use the exact fast paths where they fit the model."""
