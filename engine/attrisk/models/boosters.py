"""The recipe of a bare booster: the arguments of its library's own `train` function."""

import textwrap
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from attrisk.core import seeds
from attrisk.models.dropping import ByColumn, Dropping
from attrisk.models.recipe import (
    STORED_SETTINGS,
    Aliases,
    Learner,
    Recipe,
    Step,
    TrainingData,
    argument_lines,
    controlled,
    names_of,
    own_name,
    python_call,
    respelt,
    run_lines,
)

ROUNDS = "num_boost_round"
_AS_ESTIMATOR = "# With the library's scikit-learn classes, give the same to model.set_params."


@dataclass
class BoosterRecipe(Recipe):
    """What a booster is trained with."""

    params: dict[str, Any]
    """Under their main names."""
    rounds: int
    own_seeds: dict[str, int]
    description: str = STORED_SETTINGS
    keeps_seeds: bool = False
    stopped_early: bool = False
    spelt: dict[str, Any] | None = None
    """The params as its owner wrote them, as far as the booster keeps those."""
    settled: dict[str, Any] = field(default_factory=dict)
    """What must change in those, for them to be trained without an eval set."""
    data_params: dict[str, Any] = field(default_factory=dict)
    """What the library's table of records takes besides those."""

    steps: ClassVar[Sequence[Step]]
    """Those of its ladder."""
    aliases: ClassVar[Aliases]
    by_column: ClassVar[ByColumn]

    @abstractmethod
    def train(self, params: dict[str, Any], training: TrainingData) -> Any:
        """Call the library, on the `allowed` threads. The model must not show how many those were."""

    @abstractmethod
    def overruling(self, name: str) -> Sequence[str]:
        """List the names by which the owner's params could overrule a setting, unknown to us."""

    def fit(self, training: TrainingData, seed: int) -> Any:
        chosen = self.own_seeds if self.keeps_seeds else {"seed": seeds.derive(seed, "booster")}
        with controlled(seed):
            return self.train(self.params | chosen, training)

    def learners(self) -> list[Learner]:
        owners = self._owners_params
        settings = {own_name(name, owners, self.aliases): value for name, value in self.params.items()}
        return [Learner("", settings | {ROUNDS: self.rounds}, self.steps, True, self.aliases)]

    def with_settings(self, settings: Mapping[str, Any]) -> "BoosterRecipe":
        rounds, others = self._parted(settings)
        named = {names_of(name, self.aliases)[0]: value for name, value in others.items()}
        own_seeds = {name: named.pop(name, seed) for name, seed in self.own_seeds.items()}
        return replace(self, params=self.params | named, rounds=rounds or self.rounds, own_seeds=own_seeds)

    def without(self, inputs: Sequence[str | int], dropped: Collection[int]) -> Recipe:
        params, data = (one | self._moved(one, inputs, dropped) for one in (self.params, self.data_params))
        return replace(self, params=params, data_params=data)

    def lines(
        self, settings: Mapping[str, Any], inputs: Sequence[str | int], dropped: Collection[int]
    ) -> list[str]:
        changed = {ROUNDS: self.rounds, **self.settled} | respelt(settings, self._owners_params, self.aliases)
        changed |= self._moved(self._owners_params | changed, inputs, dropped)
        return [*self.setting_lines(changed), *argument_lines(self._moved(self.data_params, inputs, dropped))]

    def setting_lines(self, settings: Mapping[str, Any]) -> list[str]:
        rounds, others = self._parted(settings)
        params = respelt(others, self._owners_params, self.aliases)
        lines = [f"{ROUNDS} = {rounds}  # without early stopping"] if rounds else []
        if rivals := [one for name in [ROUNDS] * bool(rounds) + [*params] for one in self.overruling(name)]:
            lines += textwrap.wrap(f"for name in {rivals!r}:", 90, subsequent_indent=" " * 13)
            lines.append("    params.pop(name, None)  # or it could overrule these lines")
        return [*lines, *python_call("params.update", params), _AS_ESTIMATOR] if params else lines

    def after_running(self, lines: Sequence[str]) -> Recipe:
        given = {"params": dict(self._owners_params), ROUNDS: self.rounds, **self.data_params}
        names = run_lines(lines, **given)
        return replace(
            self,
            params=names["params"],
            rounds=names[ROUNDS],
            data_params={name: names[name] for name in self.data_params},
            own_seeds={},
            keeps_seeds=True,
        )

    def with_own_seeds(self) -> Recipe:
        return replace(self, keeps_seeds=True)

    @property
    def _owners_params(self) -> dict[str, Any]:
        return self.spelt or self.params | self.own_seeds

    def _parted(self, settings: Mapping[str, Any]) -> tuple[int | None, dict[str, Any]]:
        """Part any number of rounds, under whichever name, from the other settings."""
        names = names_of(ROUNDS, self.aliases)
        rounds = [value for name, value in settings.items() if name in names]
        return rounds[-1] if rounds else None, {
            name: settings[name] for name in settings if name not in names
        }

    def _moved(
        self, settings: Mapping[str, Any], inputs: Sequence[str | int], dropped: Collection[int]
    ) -> dict[str, Any]:
        dropping = Dropping.of(inputs, dropped)
        return dropping.changes("booster", settings, self.by_column, self.aliases) if dropped else {}
