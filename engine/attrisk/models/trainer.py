"""The user's own training code, as a recipe."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from attrisk.core.errors import InputError
from attrisk.models.diagnostics import short_names
from attrisk.models.function import UserFunction
from attrisk.models.recipe import Learner, Recipe, Step, TrainingData, controlled

ADVICE = (
    "`trainer` is called as fit(X, y, seed) on some of the records, with X as the model takes it, before any "
    "`preprocess`, and y as the table has it. The model that it returns is asked about the others too."
)


@dataclass
class Trainer(Recipe):
    """A function `fit(X, y, seed)`, which may also take `records` and `settings`."""

    function: UserFunction
    takes_records: bool
    takes_settings: bool
    settings: Mapping[str, Any] = field(default_factory=dict)
    returned: Recipe | None = None
    """The recipe of the model that it returns, once that is known. It gives the ladder."""
    wants_short_names: bool = False
    """It hands its `settings` to a pipeline's last step, and not to the pipeline."""
    ladder_steps: Sequence[Step] = ()
    """The ladder for a model that shows no settings, as a bare network does not."""
    description: str = "your `trainer`"

    @staticmethod
    def load(given: str | Callable[..., Any], folder: str | None) -> "Trainer":
        """Find a `trainer` of the user's, and check that it can be called as one."""
        function = UserFunction(given, folder)
        further = [name for name in ("records", "settings") if function.has_parameter(name, 3)]
        if not function.takes(3, *further):
            raise InputError(
                "a `trainer` must take three arguments: fit(X, y, seed). `records` and `settings` may follow."
            )
        return Trainer(function, "records" in further, "settings" in further)

    def fit(self, training: TrainingData, seed: int) -> Any:
        further: dict[str, Any] = {"records": training.records} if self.takes_records else {}
        if self.takes_settings:
            further["settings"] = dict(self.settings)
        with controlled(seed):
            return self.function(training.frame, training.labels, seed, **further)

    def learners(self) -> list[Learner]:
        if self.returned:
            return self.returned.learners()
        return [Learner("", self.settings, self.ladder_steps, is_open_ended=True)]

    def with_settings(self, settings: Mapping[str, Any]) -> "Trainer":
        if not self.takes_settings:
            raise InputError("its `trainer` takes no settings. Give that function a parameter `settings`.")
        named = short_names(settings) if self.wants_short_names else settings
        return replace(self, settings={**self.settings, **named})

    def lines(
        self, settings: Mapping[str, Any], inputs: Sequence[str | int], dropped: Collection[int]
    ) -> list[str]:
        return (self.returned or self).setting_lines(settings)
