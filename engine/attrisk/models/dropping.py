"""Keep the settings that refer to columns with those columns, when others are dropped."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from attrisk.models.recipe import Aliases, NoRecipe, names_of, plain

ByColumn: TypeAlias = Mapping[str, Callable[["Dropping", Any], Any]]
"""The settings that refer to columns, each with the function that gives its new value."""


class _PlacesUnknown(Exception):
    pass


@dataclass(frozen=True)
class Dropping:
    """The columns that go, among those which one part of a model reads.

    Its methods take a setting's value as plain Python. They leave a word such as "auto" as it is.
    """

    columns: Sequence[str | int | None]
    """The names of them all, as far as those are known."""
    names: Collection[str | int]
    places: Collection[int] | None
    """None if that cannot be worked out for sure."""

    @staticmethod
    def of(inputs: Sequence[str | int], dropped: Collection[int]) -> "Dropping":
        """Describe it for a part that reads the model's own inputs."""
        return Dropping(inputs, {inputs[place] for place in dropped}, dropped)

    def changes(
        self, part: str, settings: Mapping[str, Any], by_column: ByColumn, aliases: Aliases = ()
    ) -> dict[str, Any]:
        """Find the new values of a part's settings, or raise `NoRecipe` rather than let one shift."""
        found = {}
        for name, value in settings.items():
            rule = next(filter(None, map(by_column.get, names_of(name, aliases))), None)
            try:
                if rule and value is not None and (new := rule(self, own := plain(value))) != own:
                    found[name] = new
            except _PlacesUnknown:
                raise NoRecipe(
                    f"`{name}` of its {part} refers to columns by place, and their places without the "
                    "dropped input cannot be worked out; name those columns, or give it a `trainer`"
                ) from None
        return found

    def selection(self, chosen: Any) -> Any:
        """Rewrite some columns' names or places, a mask or a slice."""
        if isinstance(chosen, slice):
            chosen = self._sliced(chosen)
        if not isinstance(chosen, list | tuple):
            return chosen
        if chosen and all(isinstance(one, bool) for one in chosen):
            return self.each(chosen)
        return type(chosen)(new for new in map(self.moved, chosen) if new is not None)

    def groups(self, groups: Any) -> Any:
        """Rewrite several selections, and leave out any that is then empty."""
        is_listed = isinstance(groups, list | tuple)
        return type(groups)(filter(None, map(self.selection, groups))) if is_listed else groups

    def each(self, values: Any) -> Any:
        """Rewrite a value for each column: in their order, or by their names or places."""
        if isinstance(values, dict):
            return {new: one for key, one in values.items() if (new := self.moved(key)) is not None}
        if not isinstance(values, list | tuple):
            return values
        return type(values)(one for place, one in enumerate(values) if self.moved(place) is not None)

    def opaque(self, value: Any) -> Any:
        """Refuse a setting whose places cannot be rewritten, such as a file of them."""
        if value and not isinstance(value, int | float):
            raise _PlacesUnknown
        return value

    def moved(self, column: str | int) -> str | int | None:
        """Give one column's name, or its new place; None if it goes."""
        if isinstance(column, str):
            return None if column in self.names else column
        if self.places is None:
            raise _PlacesUnknown
        place = column + len(self.columns) if column < 0 else column
        return None if place in self.places else place - sum(gone < place for gone in self.places)

    def _sliced(self, part: slice) -> list[int]:
        """List the places in a slice. One of names takes in its end."""
        if self.places is None:
            raise _PlacesUnknown
        start = self.columns.index(part.start) if isinstance(part.start, str) else part.start
        stop = self.columns.index(part.stop) + 1 if isinstance(part.stop, str) else part.stop
        return list(range(len(self.columns))[start : stop : part.step])
