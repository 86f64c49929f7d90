"""The ladders of encoders, which pool rare categories.

An answer that changes when an unseen value replaces a rare one shows that somebody with that value was in
the training data. No penalty hides that. So rare values are pooled, and unseen ones treated just like them.
"""

import functools
from collections.abc import Iterator
from typing import Any

from attrisk.models.adapter import type_names
from attrisk.models.kinds import tree_reader_for
from attrisk.models.recipe import Hyperparameter, Learner, Step, records_at_least
from attrisk.models.sklearn import pipelines
from attrisk.models.sklearn.dropping import goes_by_place, members

_MANY = 20  # categories in one column. An encoder keeps no counts, and with more than these some are rare.
_POOLED = (20, 50, 50, 50, 50, 100, 100, 200)


def encoders_of(step: Any, prefix: str = "", later: tuple[Any, ...] = ()) -> Iterator[Learner]:
    """Find the encoders with many categories in a fitted model. What they give goes to the `later` steps."""
    step = pipelines.unwrapped(step)
    types = type_names(step)
    if "sklearn.Pipeline" in types:
        for place, (name, inner) in enumerate(step.steps, 1):
            yield from encoders_of(inner, f"{prefix}{name}__", (*dict(step.steps[place:]).values(), *later))
    elif "sklearn.OneHotEncoder" in types or "sklearn.CountVectorizer" in types:
        if not any(map(goes_by_place, later)):  # pooling leaves fewer columns
            yield from _encoder(step, prefix, later)
    elif "sklearn.OrdinalEncoder" in types:
        yield from _encoder(step, prefix, later)
    else:
        branches = getattr(step, "transformers_", getattr(step, "transformer_list", members(step)))
        for name, inner, *_ in branches:
            yield from encoders_of(inner, f"{prefix}{name}__", later)


def _encoder(fitted: Any, prefix: str, later: tuple[Any, ...]) -> Iterator[Learner]:
    types, settings = type_names(fitted), fitted.get_params(deep=False)
    name, unseen = "min_frequency", dict[str, Any]()
    count = max(map(len, getattr(fitted, "categories_", ())), default=0)
    if "sklearn.CountVectorizer" in types:  # it ignores a rare word as it does an unseen one
        name, count = "min_df", 0 if fitted.vocabulary else len(getattr(fitted, "vocabulary_", ()))
    elif "sklearn.OneHotEncoder" in types:
        unseen = {"handle_unknown": "infrequent_if_exist"}
    elif later and tree_reader_for(pipelines.last_step(later[-1])):
        # The pool has the highest code, which an unseen value may not share. No tree parts it from a higher.
        unseen = {"handle_unknown": "use_encoded_value", "unknown_value": 10 ** len(str(count))}

    if count > _MANY:
        differing = {key: value for key, value in unseen.items() if settings[key] != value}
        ladder: list[Step] = [
            Hyperparameter((name,), _POOLED, records_at_least, 1),
            functools.partial(_always, differing),
        ]
        yield Learner(prefix, {key: settings[key] for key in (name, *unseen)}, ladder, is_open_ended=False)


def _always(settings: dict[str, Any], rung: int, learner: Learner, records: int) -> dict[str, Any]:
    return settings
